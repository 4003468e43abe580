#!/bin/bash
# hosts.sh COUNT COMMAND...
#
# Runs COMMAND on host0, of COUNT hosts named host0, host1 and so on. Each has its own name and its
# own network namespace, whose eth0 is plugged into a switch that leads nowhere else. The hosts and
# their processes exist only inside new namespaces, which end with COMMAND.
#
# Inside, `hosts.sh on HOST WORDS...` stands in for ssh, and `hosts.sh cut HOST` unplugs that host.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

case $1 in
  on)
    exec ip netns exec "$2" unshare --uts bash -c "hostname $2; ${*:3}"
    ;;
  cut)
    # The link stays up, so that packets vanish and nobody is told.
    exec ip -n switch link set "$2" nomaster
    ;;
  inside)
    mount -t tmpfs none /run
    echo "127.0.0.1 localhost" >/run/hosts
    ip netns add switch
    ip -n switch link add ports up type bridge
    for ((i = 0; i < $2; ++i)); do
      ip netns add "host$i"
      ip -n switch link add "host$i" up master ports type veth peer eth0 netns "host$i"
      ip -n "host$i" address add "192.0.2.$((i + 1))/24" dev eth0
      ip -n "host$i" link set eth0 up
      ip -n "host$i" link set lo up
      # TCP then gives a silent peer up after 13 seconds, and not after 15 minutes.
      ip netns exec "host$i" tee /proc/sys/net/ipv4/tcp_retries2 <<<5 >/dev/null
      echo "192.0.2.$((i + 1)) host$i" >>/run/hosts
    done
    mount --bind /run/hosts /etc/hosts
    "$0" on host0 "$(printf '%q ' "${@:3}")"
    ;;
  *)
    user=()
    ((EUID == 0)) || user=(--map-root-user)
    exec unshare "${user[@]}" --net --pid --mount-proc --kill-child "$0" inside "$@"
    ;;
esac
