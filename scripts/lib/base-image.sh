# shellcheck shell=bash
# The image that Dockerfile.agent starts from: pulled if possible, else made from Debian's packages
# and conda-forge's Node (Debian 12's own is too old for Vite).

# harness prefers this image to the Dockerfile's default, when it exists.
LOCAL_BASE=localhost/harness-base:latest

has_image() { "$ENGINE" image inspect "$1" >/dev/null 2>&1; }

ensure_base_image() {
  local base
  base=$(sed -n 's/^ARG BASE=//p' Dockerfile.agent)
  if has_image "$LOCAL_BASE" || has_image "$base"; then return; fi
  say "pulling $base"
  "$ENGINE" pull "$base" 2>/dev/null && return
  say "$base cannot be pulled: making a base image here, which takes about two minutes"
  has micromamba || die "a local base image takes Node 22 from conda-forge: install micromamba, then run this again"
  has mmdebstrap || apt_install mmdebstrap debian-archive-keyring
  make_base_image
}

make_base_image() (
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  mkdir -p "$work/root/usr/local/bin" "$work/root/usr/local/include"
  micromamba create --quiet --yes --always-copy --override-channels --channel conda-forge \
    --root-prefix "$work/mamba" --prefix "$work/root/opt/node" --relocate-prefix /opt/node 'nodejs=22' >/dev/null
  for program in node npm npx; do ln -s "/opt/node/bin/$program" "$work/root/usr/local/bin/"; done
  ln -s /opt/node/include/node "$work/root/usr/local/include/"
  chmod -R a+rX "$work/root"
  tar --create --file "$work/node.tar" --owner=0 --group=0 --directory "$work/root" ./opt ./usr/local
  mmdebstrap --quiet --variant=minbase --include=ca-certificates \
    --customize-hook="tar-in $work/node.tar /" bookworm "$work/base.tar"
  "$ENGINE" import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
    "$work/base.tar" "$LOCAL_BASE" >/dev/null
)
