# shellcheck shell=bash
# Finds a container engine, or installs and starts Debian's. Sets ENGINE to its client.

PATH="$PATH:/usr/sbin:/sbin"

engine_answers() { has "$1" && "$1" info >/dev/null 2>&1; }

ensure_engine() {
  export ENGINE=docker
  engine_answers docker && return
  if engine_answers podman; then
    ENGINE=podman
    is_root || systemctl --user start podman.socket 2>/dev/null ||
      say "start Podman's API socket with: podman system service --time=0 &"
    return
  fi
  [ -z "${DOCKER_HOST:-}" ] || die "nothing answers at DOCKER_HOST=$DOCKER_HOST: start that engine, or unset it"
  if has docker && [[ "$(docker info 2>&1 || true)" == *[Pp]"ermission denied"* ]]; then
    die "Docker refuses this user: run 'sudo usermod -aG docker $(id -un)' and log in again"
  fi
  is_debian || die "no container engine answers: install and start Docker Desktop, Docker Engine or Podman, then run this again"
  has dockerd || apt_install docker.io
  start_docker
}

start_docker() {
  consent "start Docker"
  say "starting Docker"
  if [ -d /run/systemd/system ]; then
    as_root systemctl start docker
  else
    # Cells have no network of their own, so the engine need not touch the host's routes or firewall.
    as_root sh -c 'setsid dockerd --bridge=none --iptables=false --ip6tables=false --ip-forward=false \
      --ip-masq=false </dev/null >/var/log/harness-dockerd.log 2>&1 &'
  fi
  for _ in $(seq 120); do
    if as_root docker info >/dev/null 2>&1; then
      engine_answers docker ||
        die "Docker runs. Now run 'sudo usermod -aG docker $(id -un)', log in again, and repeat this"
      return
    fi
    sleep 0.5
  done
  die "Docker did not start: see /var/log/harness-dockerd.log or 'journalctl -u docker'"
}
