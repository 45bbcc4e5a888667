"""Recognises a `torch.nn.Module`. PyTorch is an optional extra, which only `modules` imports."""

import sys


def is_module(source: object) -> bool:
    torch = sys.modules.get("torch")  # whoever has a module has imported it
    return torch is not None and isinstance(source, torch.nn.Module)
