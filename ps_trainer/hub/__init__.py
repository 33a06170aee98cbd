"""Pretrained models as Hugging Face publishes them. Their files are read as data, and none of their code is run."""
