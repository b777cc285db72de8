# The pod is not root, so it needs the groups that own /dev/kfd and /dev/dri on your nodes.
# `getent group video render` there gives their numbers.
spec:
  securityContext:
    supplementalGroups: [44, 110]
