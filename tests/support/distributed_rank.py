"""One of two processes that train with DistributedDataParallel, with and without a tracker."""

import sys
from contextlib import nullcontext
from pathlib import Path

import torch
from torch import distributed, nn
from torch.utils.data import DataLoader, DistributedSampler

import layerspectra as ls
from tests.support.user_model import ONLY_SATURATION, TEST, TRAIN, X, Y, build_network

rank, output_directory = int(sys.argv[1]), Path(sys.argv[2])
distributed.init_process_group("gloo", f"file://{output_directory / 'rendezvous'}", rank=rank, world_size=2)
shard = ((Y[:320] < 3) == rank).nonzero()[:90, 0]  # the ranks' means differ
weights = []
for tracked in (False, True):
    model = nn.parallel.DistributedDataParallel(build_network())
    optimizer = torch.optim.SGD(model.module[1:].parameters(), 0.1)
    with ls.Tracker(model, analyses=ONLY_SATURATION) if tracked else nullcontext() as tracker:
        for rows in shard.split(30):
            nn.functional.cross_entropy(model(X[rows]), Y[rows]).backward()
            optimizer.step()
            model.zero_grad()
        if rank == 0:
            model.module.eval()(TEST.tensors[0])
    weights.append(model.state_dict())
torch.testing.assert_close(*weights, rtol=0, atol=0)
results = tracker.analyze(DataLoader(TRAIN, 64, sampler=DistributedSampler(TRAIN)), DataLoader(TEST, 64))
(output_directory / f"{rank}.json").write_text(results.model_dump_json())
distributed.barrier()
distributed.destroy_process_group()
