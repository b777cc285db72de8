device: cpu
nodes: 2
ranks-per-node: 2
profile: smoke
k: test_matmul or test_pairs or test_transport or ddp_tp
expect: [devices=8, 'torch>=2.11', transport=ib]
waivers:
  - case: expect::transport*
    reason: no InfiniBand here
