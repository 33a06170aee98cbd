"""The parts of a model's config.json that decide what it computes. What a file leaves out has transformers' default."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

_Size = Annotated[int, Field(ge=1, le=2**20)]
_Depth = Annotated[int, Field(ge=1, le=100)]


class _Config(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Wav2Vec2Config(_Config):
    width: _Size = Field(768, alias="hidden_size")
    layers: _Depth = Field(12, alias="num_hidden_layers")
    num_attention_heads: _Size = 12
    intermediate_size: _Size = 3072
    do_stable_layer_norm: bool = False
    layer_norm_eps: float = Field(1e-5, gt=0)
    feat_extract_norm: Literal["group", "layer"] = "group"
    conv_dim: list[_Size] = Field([512] * 7, min_length=1, max_length=100)
    conv_kernel: list[_Size] = [10, 3, 3, 3, 3, 2, 2]
    conv_stride: list[_Size] = [5, 2, 2, 2, 2, 2, 2]
    conv_bias: bool = False
    num_conv_pos_embeddings: _Size = 128
    num_conv_pos_embedding_groups: _Size = 16
    adapter_attn_dim: _Size | None = None
    pad_token_id: int = Field(0, ge=0)
    hidden_act: Literal["gelu"] = "gelu"
    feat_extract_activation: Literal["gelu"] = "gelu"
    add_adapter: Literal[False] = False

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if not len(self.conv_dim) == len(self.conv_kernel) == len(self.conv_stride):
            raise ValueError("expected conv_dim, conv_kernel and conv_stride of one length")
        if self.width % self.num_attention_heads or self.width % self.num_conv_pos_embedding_groups:
            raise ValueError("expected a hidden_size that the heads and the groups divide")
        return self


class WhisperConfig(_Config):
    width: _Size = Field(384, alias="d_model")
    encoder_layers: Annotated[int, Field(ge=1, le=50)] = 4
    decoder_layers: Annotated[int, Field(ge=1, le=50)] = 4
    encoder_attention_heads: _Size = 6
    decoder_attention_heads: _Size = 6
    encoder_ffn_dim: _Size = 1536
    decoder_ffn_dim: _Size = 1536
    num_mel_bins: _Size = 80
    max_source_positions: _Size = 1500
    max_target_positions: _Size = 448
    vocab_size: _Size = 51865
    activation_function: Literal["gelu"] = "gelu"
    tie_word_embeddings: Literal[True] = True

    @property
    def layers(self) -> int:
        return self.encoder_layers + self.decoder_layers

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.width % self.encoder_attention_heads or self.width % self.decoder_attention_heads:
            raise ValueError("expected a d_model that the heads divide")
        return self


class Preprocessing(_Config):
    """From preprocessor_config.json."""

    sampling_rate: int = Field(16000, ge=4000, le=192000)
    do_normalize: bool = True  # only wav2vec 2.0 heeds it


class Generation(_Config):
    """From Whisper's generation_config.json."""

    decoder_start_token_id: int
    eos_token_id: int
    no_timestamps_token_id: int
    lang_to_id: dict[str, int] = {}  # empty if it knows only English
    task_to_id: dict[str, int] = {}
    suppress_tokens: list[int] | None = None
    begin_suppress_tokens: list[int] | None = None
    alignment_heads: list[tuple[int, int]] | None = None  # the layers and heads that follow the audio in time
