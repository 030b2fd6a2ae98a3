"""Writes the ONNX models of docs/performance.md to a folder.

python -m benchmarks.model_files FOLDER
"""

import shutil
import sys
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM, DynamicCache

from benchmarks.exports import mobilenet_v3, resnet

DECODERS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct")


class WithFlatCache(torch.nn.Module):
    """A decoder whose key-value cache comes and goes as plain arrays."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()

    def forward(self, *arrays: torch.Tensor) -> tuple[torch.Tensor, ...]:
        (ids, mask, positions, *past), cache = arrays, DynamicCache()
        for layer, pair in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(*pair, layer)
        given = {"attention_mask": mask, "position_ids": positions, "past_key_values": cache}
        logits = self.model(ids, **given, use_cache=True).logits
        return logits, *(array for own in cache.layers for array in (own.keys, own.values))


def export_decoder(name: str, path: Path) -> None:
    """With the inputs and outputs that Hugging Face's own exports have."""
    decoder, new, old = WithFlatCache(name), 3, 5
    config = decoder.model.config
    heads = getattr(config, "num_key_value_heads", config.num_attention_heads)
    width = config.hidden_size // config.num_attention_heads
    parts = [f"{n}.{kind}" for n in range(config.num_hidden_layers) for kind in ("key", "value")]
    ids, mask = torch.ones(2, new, dtype=torch.int64), torch.ones(2, old + new, dtype=torch.int64)
    past = [torch.zeros(2, heads, old, width) for _ in parts]
    tokens = {0: "batch_size", 1: "sequence_length"}
    inputs = {
        "input_ids": tokens,
        "attention_mask": {0: "batch_size", 1: "total_sequence_length"},
        "position_ids": tokens,
        **{f"past_key_values.{p}": {0: "batch_size", 2: "past_sequence_length"} for p in parts},
    }
    torch.onnx.export(
        decoder,
        (ids, mask, ids.cumsum(1) + old - 1, *past),
        path,
        input_names=[*inputs],
        output_names=["logits", *(f"present.{part}" for part in parts)],
        dynamic_axes=inputs,
        dynamo=False,
    )


def export_image_models(folder: Path) -> None:
    modules = resnet([2, 2, 2, 2]), resnet([3, 4, 6, 3], bottleneck=True), mobilenet_v3()
    for name, module in zip(("resnet-18", "resnet-50", "mobilenet-v3"), modules, strict=True):
        image = torch.zeros(1, 3, 224, 224)
        torch.onnx.export(module, (image,), folder / f"{name}.onnx", dynamo=False)


def main() -> None:
    folder = Path(sys.argv[1])
    for source, suffix in (("model", ""), ("model_quantized", "-int8")):
        minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{source}.onnx")
        shutil.copyfile(minilm, folder / f"all-MiniLM-L6-v2{suffix}.onnx")
    export_image_models(folder)
    for name in DECODERS:
        export_decoder(name, folder / f"{name.partition('/')[2]}.onnx")


if __name__ == "__main__":
    main()
