#!/bin/bash
# Installed as the edge-agent command. `status`, `history`, `correct` and `check` are about the
# service, unless they are given a set-up of their own.
set -euo pipefail

PROGRAM=/opt/edge-agent/current/bin/edge-agent
STATE=/var/lib/edge-agent

# With the service's user, token and sandbox, drop-ins included, it fails where the service would.
check_as_service() {
    if ((EUID != 0)); then
        echo "edge-agent: checking the service needs root: run sudo edge-agent check" >&2
        exit 2
    fi
    local properties
    mapfile -t properties < <(
        systemctl cat edge-agent.service | sed -nE '/^\[Service\]/,/^\[(Unit|Install)\]/ {
            /^(Type|Exec|Restart|Watchdog|Timeout)/d
            s/^[A-Z]/--property=&/p
        }'
    )
    exec systemd-run --quiet --pipe --wait --collect "${properties[@]}" \
        "$PROGRAM" "$@" --config /etc/edge-agent/agent.yaml --watch --state-dir "$STATE"
}

for argument; do
    case ${argument%%=*} in
    --config | --model | --state-dir | --help | -h) exec "$PROGRAM" "$@" ;;
    esac
done
case ${1:-} in
status | history | correct) exec "$PROGRAM" "$1" --state-dir "$STATE" "${@:2}" ;;
check) check_as_service "$@" ;;
*) exec "$PROGRAM" "$@" ;;
esac
