#!/bin/sh
# with_volumes.sh FOLDER COMMAND... runs a command that finds FOLDER/Volumes at /Volumes. The machine's root is unchanged.
exec unshare --map-root-user --mount sh -ec '
  root=$1/root; mkdir -p "$root" "$1/Volumes"; mount -t tmpfs none "$root"
  for top in /*; do
    if [ -L "$top" ]; then cp -P "$top" "$root"; elif [ -d "$top" ]; then mkdir "$root$top"; mount --rbind "$top" "$root$top"; fi
  done
  mkdir -p "$root/Volumes"; mount --bind "$1/Volumes" "$root/Volumes"; shift
  exec unshare --root "$root" --wd "$PWD" "$@"' with_volumes "$@"
