"""Writes a Llama-architecture checkpoint as GGUF. llama.cpp's own converter would need torch."""

import json

import gguf
import numpy


def convert(checkpoint, destination):
    config = json.loads((checkpoint / "config.json").read_text())
    writer = gguf.GGUFWriter(destination, "llama")
    _describe_shape(writer, config)
    _describe_tokenizer(writer, config, json.loads((checkpoint / "tokenizer.json").read_text()))

    head_size = config["hidden_size"] // config["num_attention_heads"]
    names = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(checkpoint / "model.safetensors"):
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = weights[_rotary_order(len(weights), head_size)]
        # conda-forge's build converts 16-bit floats in software, which is several times slower than 8-bit weights.
        kind = gguf.GGMLQuantizationType.Q8_0 if weights.ndim > 1 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names[name.removesuffix(".weight")] + ".weight", gguf.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _describe_shape(writer, config):
    for key, add in {
        "num_hidden_layers": writer.add_block_count,
        "max_position_embeddings": writer.add_context_length,
        "hidden_size": writer.add_embedding_length,
        "intermediate_size": writer.add_feed_forward_length,
        "num_attention_heads": writer.add_head_count,
        "num_key_value_heads": writer.add_head_count_kv,
        "rope_theta": writer.add_rope_freq_base,
        "rms_norm_eps": writer.add_layer_norm_rms_eps,
    }.items():
        add(config[key])


def _describe_tokenizer(writer, config, tokenizer):
    by_number = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_number)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_number[number] for number in range(len(by_number))])
    writer.add_token_types(kinds)
    writer.add_token_merges(
        [" ".join(pair) if isinstance(pair, list) else pair for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _tensors(path):
    """numpy has no bfloat16, but one is the upper half of a float32."""
    with path.open("rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        values = numpy.fromfile(file, numpy.uint16)
    for name, tensor in index.items():
        if name != "__metadata__":
            assert tensor["dtype"] == "BF16"
            first, last = (offset // 2 for offset in tensor["data_offsets"])
            widened = numpy.zeros((last - first, 2), numpy.uint16)
            widened[:, 1] = values[first:last]
            yield name, widened.view(numpy.float32).reshape(tensor["shape"])


def _rotary_order(rows, head_size):
    """Transformers rotates a head's row i with row i + half; llama.cpp rotates neighbours."""
    half = head_size // 2
    return [head + pair + side for head in range(0, rows, head_size) for pair in range(half) for side in (0, half)]
