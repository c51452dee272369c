"""Times one update and one decision in eager PyTorch. It takes the settings as JSON, and answers in JSON."""

import json
import sys
from types import SimpleNamespace

import torch
from timing import milliseconds
from torch_planet import Planet

# Which is faster depends on the processor, so both are tried and the better counts.
LAYOUTS = {"channels_first": torch.contiguous_format, "channels_last": torch.channels_last}


def main(sizes: SimpleNamespace) -> None:
    """Tensors name their device, as `torch.set_default_device` would slow every call."""
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("highest" if sizes.device == "cpu" else "high")
    models = {name: Planet(sizes, layout) for name, layout in LAYOUTS.items()}
    updates = {name: update_milliseconds(model, sizes) for name, model in models.items()}
    model = models[min(updates, key=updates.__getitem__)]
    carry = *model.initial(1), torch.zeros(1, sizes.actions, device=sizes.device)
    frame = torch.zeros(1, 64, 64, 3, dtype=torch.uint8)
    result = {
        "update_ms": min(updates.values()),
        "decision_ms": milliseconds(lambda: model.decide(*carry, frame.to(sizes.device)).cpu()),
        "update_ms_by_layout": updates,
        "parameters": sum(weights.numel() for weights in model.parameters()),
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
    }
    print(json.dumps(result))


def update_milliseconds(model: Planet, sizes: SimpleNamespace) -> float:
    shape = (sizes.window, sizes.batch_size)
    frames = torch.randint(256, (*shape, 64, 64, 3), dtype=torch.uint8)
    batch = frames, torch.zeros(*shape, sizes.actions), torch.randn(shape)
    adam = torch.optim.Adam(model.parameters(), sizes.learning_rate, eps=sizes.adam_epsilon, fused=True)

    def update() -> None:
        adam.zero_grad()
        model.loss(*(part.to(sizes.device) for part in batch)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), sizes.clip_norm, error_if_nonfinite=True)
        adam.step()
        if sizes.device != "cpu":
            torch.cuda.synchronize()

    return milliseconds(update)


if __name__ == "__main__":
    main(SimpleNamespace(**json.loads(sys.argv[1])))
