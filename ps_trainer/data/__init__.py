"""Manifests, alphabets, audio, the feature cache and the plan of batches."""
