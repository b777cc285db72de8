"""A user's training script, for after the gate."""

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.Linear(4, 1)
model(torch.ones(4)).backward()
dist.all_reduce(model.bias.grad)
print(f"trained on {model.bias.grad.item():.0f} ranks", flush=True)
dist.destroy_process_group()
