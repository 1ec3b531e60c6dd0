#!/bin/bash
# What an operator does over the life of an install. It runs inside scripts/check_systemd's Debian.
# shellcheck disable=SC2317 # Functions are called by name.
set -Eeuo pipefail
[[ $(systemd-detect-virt --container) == container-other && -d /rig/checkout ]] || exit 2
exec 3>>/rig/report >>/rig/log 2>&1
trap 'echo "FAIL  line $LINENO, called from ${BASH_LINENO[*]}: $BASH_COMMAND" >&3' ERR
trap 'journalctl --no-pager >/rig/journal' EXIT

INSTALL=/rig/checkout/deploy/install.sh
CONFIG=/etc/edge-agent
INBOX=/srv/edge-agent
RESULTS=/var/log/edge-agent/results.jsonl
PYTHON=/opt/edge-agent/current/bin/python
WATCHDOG_S=8
export SUDO_USER=operator1

ok() { echo "ok    $*" >&3; }
show() { systemctl show --value -p "$2" "edge-$1"; }
is() { [[ $(show "$1" "$2") == "$3" ]]; }
refuses() { ! "$@"; }
logged() { journalctl --output cat --unit "edge-$1" | grep -F -- "$2"; }
answered() { grep -q "\"id\":\"$1\".*$2" "$RESULTS"; }
restarted() { refuses is "$1" InvocationID "$2" && is "$1" SubState running; }
saved_samples() { edge-agent status --json | python3 -c 'import json; print(json.loads(input())["samples"])'; }
kept_files() { sha256sum "$CONFIG"/*; }

eventually() {
    local give_up_s=$((SECONDS + 90))
    until "$@"; do
        ((SECONDS < give_up_s)) || return 1
        sleep 0.2
    done
}

# configure PART KEY VALUE
configure() {
    sed -i "/^$2:/d" "$CONFIG/$1.yaml"
    echo "$2: $3" >>"$CONFIG/$1.yaml"
}

# classifies NAME DECIDED_BY [FOLDER]
classifies() {
    runuser -u "$SUDO_USER" -- cp /rig/photo.jpg "${3:-$INBOX}/$1"
    eventually answered "$1" "\"decided_by\":\"$2\""
}

# A copy of the checkout, with one line added to one file.
changed_checkout() {
    rm -rf /rig/next
    cp -a /rig/checkout /rig/next
    echo "$2" >>"/rig/next/$1"
}

installs() {
    useradd --create-home "$SUDO_USER"
    "$INSTALL"
    is agent SubState running
    is server LoadState not-found
    "$PYTHON" -c 'from PIL import Image; Image.new("RGB", (640, 480), "red").save("/rig/photo.jpg")'
    classifies first.jpg local
    ok "the agent installs, is ready without a network, and classifies its folder"

    local invocation
    invocation=$(show agent InvocationID)
    "$INSTALL" server
    "$INSTALL"
    is server SubState running
    is agent InvocationID "$invocation"
    ok "adding the server, and a second run, leave the agent undisturbed"

    for part in agent server; do
        systemd-analyze verify "edge-$part.service" 2>&1 | refuses grep .
        systemd-analyze security --threshold 25 "edge-$part" >/rig/security
        grep -q 'Seccomp:.2' "/proc/$(show "$part" MainPID)/status"
        ok "edge-$part has an exposure of $(tail -n 1 /rig/security | grep -o '[0-9]\.[0-9]')"
    done
}

shares_the_token() {
    configure agent server http://127.0.0.1:8000
    configure agent policy always-offload
    mv "$CONFIG/token" /rig/token
    systemctl restart edge-server edge-agent
    classifies open.jpg server
    ok "both services work on loopback with no token file"

    mv /rig/token "$CONFIG/token"
    configure server host 0.0.0.0
    configure agent listen 0.0.0.0:8080
    echo for-the-page >"$CONFIG/page-token"
    chmod 644 "$CONFIG/page-token"
    configure agent page_token_file page-token
    systemctl restart edge-server edge-agent
    classifies token.jpg server
    edge-agent check | grep 'token *accepted'
    (edge-agent check --config "$CONFIG/agent.yaml" || true) | grep 'FAIL.*token'
    refuses runuser -u edge-agent -- cat "$CONFIG/token"
    { journalctl && cat "$RESULTS" /var/lib/edge-agent/*.json; } | refuses grep -Ff "$CONFIG/token"
    ok "the token reaches both services and \`edge-agent check\`, and no log"

    /rig/checkout/deploy/certify.sh localhost 127.0.0.1
    configure server tls_cert server.pem
    configure agent server https://127.0.0.1:8000
    systemctl restart edge-server
    refuses edge-agent check
    configure agent ca_file ca.pem
    systemctl restart edge-agent
    classifies tls.jpg server
    ok "TLS works with the private authority, and not without it"
}

keeps_state() {
    systemctl restart edge-agent
    [[ $(saved_samples) == 4 ]]
    usermod --append --groups edge-agent "$SUDO_USER"
    runuser -u "$SUDO_USER" -- /usr/local/bin/edge-agent status --json | grep '"live":true'
    classifies restart.jpg server
    edge-agent correct tls.jpg "a new class"
    runuser -u "$SUDO_USER" -- /usr/local/bin/edge-agent history | grep 'a new class'
    systemctl stop edge-agent
    runuser -u "$SUDO_USER" -- /usr/local/bin/edge-agent history | grep restart.jpg
    edge-agent correct tls.jpg --undo
    is agent Result success
    [[ $(saved_samples) == 5 && $(wc -l <"$RESULTS") == 5 ]]
    systemctl start edge-agent
    ok "restarts keep the state and answer nothing twice; status, history and correct reach it"

    logrotate --force /etc/logrotate.d/edge-agent
    classifies rotated.jpg server
    [[ $(zcat "$RESULTS.1.gz" | wc -l) == 5 && $(wc -l <"$RESULTS") == 1 ]]
    ok "results are rotated without loss"
}

reads_a_home_folder() {
    local photos=/home/$SUDO_USER/photos
    runuser -u "$SUDO_USER" -- mkdir "$photos"
    chmod 700 "/home/$SUDO_USER"
    configure agent source "$photos"
    (edge-agent check || true) | grep 'FAIL.*Permission denied'
    chmod o+x "/home/$SUDO_USER"
    systemctl restart edge-agent
    classifies home.jpg server "$photos"
    configure agent source "$INBOX"
    ok "a folder in a home is read once it is opened up; until then, check says why not"
}

hurry_the_timers() {
    for part in agent server; do
        mkdir "/run/systemd/system/edge-$part.service.d"
        printf '[Service]\nWatchdogSec=%s\nRestartSec=100ms\n' "$WATCHDOG_S" \
            >"/run/systemd/system/edge-$part.service.d/hurry.conf"
    done
    systemctl daemon-reload
    systemctl restart edge-server
}

waits_calmly_for() {
    configure agent source "$1"
    systemctl restart edge-agent
    sleep $((2 * WATCHDOG_S))
    for part in agent server; do
        is "$part" SubState running
        is "$part" NRestarts 0
    done
}

tells_waiting_from_hanging() {
    install /rig/checkout/scripts/rigs/rpicam_vid.py /usr/local/bin/rpicam-vid
    waits_calmly_for /dev/video0
    waits_calmly_for picamera
    logged agent "no cameras available"
    cp /rig/photo.jpg /rig/frame.jpg
    eventually answered '[0-9]*T.*' '"label"'
    waits_calmly_for "$INBOX"
    ok "an idle folder and an absent camera are not hangs; a camera that appears is read"

    # Writing to a full pipe blocks the agent's loop while its other threads go on.
    local pipe=/var/log/edge-agent/pipe invocation
    mkfifo -m 666 "$pipe"
    exec 4<>"$pipe"
    refuses dd if=/dev/zero of="$pipe" oflag=nonblock
    configure agent output "$pipe"
    systemctl restart edge-agent
    configure agent output "$RESULTS"
    invocation=$(show agent InvocationID)
    classifies hang.jpg server
    exec 4>&-
    restarted agent "$invocation"
    logged agent "Watchdog timeout"
    logged agent "most recent call first"
    ok "the watchdog restarts a hung agent, which then answers the sample that it hung on"

    invocation=$(show server InvocationID)
    kill -STOP "$(show server MainPID)"
    eventually restarted server "$invocation"
    logged server "Watchdog timeout"
    ok "the watchdog restarts a frozen server"
}

gives_up_only_on_78() {
    local pid=0
    has_new_process() { [[ ! $(show "$part" MainPID) =~ ^(0|$pid)$ ]]; }
    for part in agent server; do
        for _ in {1..10}; do
            eventually has_new_process
            pid=$(show "$part" MainPID)
            kill -KILL "$pid"
        done
        eventually has_new_process
        eventually is "$part" SubState running

        configure "$part" model missing.tflite
        refuses systemctl restart "edge-$part"
        sleep 2
        is "$part" ActiveState failed
        is "$part" ExecMainStatus 78
        [[ $(logged "$part" status=78 | wc -l) == 1 ]]
        configure "$part" model mobilenet-v2
        systemctl start "edge-$part"
        ok "edge-$part comes back after ten quick kills, and stays down on status 78"
    done
}

upgrades() {
    local release files samples invocation
    systemctl restart edge-agent
    release=$(readlink /opt/edge-agent/current) files=$(kept_files) samples=$(saved_samples)
    invocation=$(show agent InvocationID)

    changed_checkout pyproject.toml "[not toml"
    refuses /rig/next/deploy/install.sh
    is agent InvocationID "$invocation"
    changed_checkout edge_agent/commands/run.py "raise RuntimeError('a fault that only the service meets')"
    echo "# a newer unit" >>/rig/next/deploy/edge-agent.service
    refuses /rig/next/deploy/install.sh
    logged agent "a fault that only the service meets"
    refuses grep "a newer unit" <(systemctl cat edge-agent)
    [[ $(echo /opt/edge-agent/releases/*) == "$release" ]]
    classifies rollback.jpg server
    ok "an upgrade that fails to build, or to start, leaves the old version working"

    changed_checkout edge_agent/commands/run.py "log.warning('the next version')"
    /rig/next/deploy/install.sh
    logged agent "the next version"
    [[ ! -e $release && $(kept_files) == "$files" && $(saved_samples) == $((samples + 1)) ]]
    classifies upgrade.jpg server
    ok "an upgrade keeps the configuration, the token and the state"
}

first_boot() {
    echo "$(systemctl --version | sed -n 1p), $(python3 --version)" >&3
    installs
    shares_the_token
    keeps_state
    reads_a_home_folder
    hurry_the_timers
    tells_waiting_from_hanging
    gives_up_only_on_78
    upgrades
}

second_boot() {
    local files samples
    classifies boot.jpg server
    ok "both services come up at boot, with loopback as the only network"

    systemctl restart edge-agent
    samples=$(saved_samples)
    "$INSTALL" --remove server
    configure agent mqtt mqtt://127.0.0.1
    systemctl restart edge-agent
    classifies alone.jpg fallback
    ok "the agent starts and answers without its server or its broker"

    files=$(kept_files)
    "$INSTALL" --remove
    "$INSTALL" --remove
    is agent LoadState not-found
    is agent MainPID 0
    [[ ! -e /opt/edge-agent && -z $(find /usr/local /etc/systemd -name 'edge-*') ]]
    "$INSTALL" agent server --extras mqtt
    refuses "$PYTHON" -c 'import av'
    [[ $(kept_files) == "$files" && $(saved_samples) == $((samples + 1)) ]]
    classifies again.jpg server
    ok "removal and a new install keep the configuration, the token and the state"
}

stage=$(</rig/stage)
"$stage"
echo "passed: $stage" >&3
