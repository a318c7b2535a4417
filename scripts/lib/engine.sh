# shellcheck shell=bash
# Finds a container engine, starts an installed one, or installs and starts Debian's Docker. Sets ENGINE to its client.

PATH="$PATH:/usr/sbin:/sbin"

# harness speaks to an engine's API, so that is what must answer: `podman info` alone works with no service running.
docker_answers() { docker version --format '{{.Server.APIVersion}}' >/dev/null 2>&1 && [[ "$(docker --version)" != *odman* ]]; }
podman_answers() { podman --remote info >/dev/null 2>&1; }

ensure_engine() {
  export ENGINE=docker
  docker_answers && return
  if podman_answers; then
    ENGINE=podman
    return
  fi
  [ -z "${DOCKER_HOST:-}" ] || die "nothing answers at DOCKER_HOST=$DOCKER_HOST: start that engine, or unset it"
  local refusal=
  [[ "$(docker info 2>&1 || true)" != *[Pp]"ermission denied"* ]] || refusal=yes
  if has podman && { [ -n "$refusal" ] || ! has dockerd; }; then
    ENGINE=podman
    start_podman
    return
  fi
  [ -z "$refusal" ] || die "Docker refuses this user: run 'sudo usermod -aG docker $(id -un)' and log in again"
  is_debian || die "no container engine answers: install and start Docker Desktop, Docker Engine or Podman, then run this again"
  has dockerd || apt_install docker.io
  has docker || apt_install docker-cli
  start_docker
}

start_podman() {
  [ "$(uname)" = Linux ] || die "Podman does not answer: run 'podman machine start', then run this again"
  say "starting Podman's API service"
  local scope=--user
  is_root && scope=--system
  if ! systemctl "$scope" start podman.socket 2>/dev/null; then
    setsid podman system service --time=0 </dev/null >/dev/null 2>&1 &
  fi
  for _ in $(seq 20); do
    podman_answers && return
    sleep 0.5
  done
  die "Podman's API service did not start: run 'podman system service --time=0' to see why"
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
      docker_answers ||
        die "Docker runs. Now run 'sudo usermod -aG docker $(id -un)', log in again, and repeat this"
      return
    fi
    sleep 0.5
  done
  die "Docker did not start: see /var/log/harness-dockerd.log or 'journalctl -u docker'"
}
