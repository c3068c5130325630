"""The U-Net of `examples.segment` under DDP: torchrun --nproc-per-node 2 -m examples.distributed"""

import argparse
import os
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from examples.segment import simulated, street_model


def shared_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """This rank's part of the mean over all ranks' points, which holds for an empty batch too."""
    points = labels.new_tensor(len(labels))
    dist.all_reduce(points)
    total = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
    return total * dist.get_world_size() / points.clamp(min=1)  # DDP divides by the world's size


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    args = parser.parse_args(argv)
    if "LOCAL_RANK" not in os.environ:
        parser.error("start this with: torchrun --nproc-per-node 2 -m examples.distributed")

    model: torch.nn.Module = street_model()
    if args.device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)  # torch has it for GPUs only
    dist.init_process_group("nccl" if args.device == "cuda" else "gloo")
    model = DistributedDataParallel(model.to(args.device))
    optimizer = torch.optim.AdamW(model.parameters(), 5e-3)
    for step in range(args.steps):
        scan = simulated(step * dist.get_world_size() + dist.get_rank())
        logits = model(scan.xyz.to(args.device), scan.features.to(args.device))
        loss = shared_loss(logits, scan.labels.to(args.device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if dist.get_rank() == 0 and (step % 10 == 0 or step == args.steps - 1):
            print(f"step {step}: loss {loss.item():.3f}", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
