#!/bin/sh
# Runs a command in a network of its own, which has loopback and nothing else.
exec unshare --map-root-user --net --uts sh -c 'hostname localhost && ip link set lo up && exec "$@"' sealed "$@"
