# shellcheck shell=bash
# Messages, consent and Debian packages, for the other scripts.

say() { printf 'setup: %s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
has() { command -v "$1" >/dev/null 2>&1; }
is_root() { [ "$(id -u)" = 0 ]; }
is_debian() { has apt-get && grep -qiE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release; }
as_root() { if is_root; then "$@"; else sudo "$@"; fi; }

# Root is not asked. Anyone else must say yes at a terminal.
consent() {
  is_root && return
  [ -t 0 ] || die "this needs your consent to $1: run it in a terminal"
  local answer
  read -r -p "setup: $1 (uses sudo)? [y/N] " answer
  case "$answer" in y | Y | yes) ;; *) die "nothing was changed" ;; esac
}

apt_install() {
  is_debian || die "install these, then run this again: $*"
  consent "install $*"
  say "installing $*"
  as_root apt-get update -qq || say "some package lists could not be refreshed"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}
