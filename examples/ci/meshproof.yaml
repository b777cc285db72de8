# The options of the jobs beside this file. They give the image in MESHPROOF_IMAGE.
on: k8s
namespace: ml
nodes: 2
waivers:
  - case: compile::*
    reason: inductor is broken in our base image
    expires: 2027-03-31
