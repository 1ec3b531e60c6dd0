#!/bin/bash
# Installs, upgrades or removes the services. See --help and docs/raspberry-pi.md.
set -euo pipefail

CHECKOUT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
PREFIX=/opt/edge-agent
CURRENT=$PREFIX/current
CONFIG=/etc/edge-agent
INBOX=/srv/edge-agent
UNITS=/usr/local/lib/systemd/system
PYTHON=/usr/bin/python3
EXTRAS="camera heic mqtt plot onnx huggingface"
DEFAULT_EXTRAS=camera,mqtt
# The server comes first, so that an agent beside it finds it up.
PARTS=(server agent)
SETTLE_S=3
# The 32-bit wheels of NumPy, Pillow and PyYAML use the system's libraries.
ARMHF_LIBRARIES=(
    libatomic1 libfreetype6 liblcms2-2 libopenblas0-pthread libopenjp2-7 libtiff6 libwebpdemux2
    libwebpmux3 libxcb1 libyaml-0-2
)

usage() {
    cat <<END
usage: sudo deploy/install.sh [agent] [server] [--extras LIST]
       sudo deploy/install.sh --remove [agent] [server]

Install this checkout as a service, or upgrade to it. With no part named, it takes
those that are installed, or else the agent. Configuration, token, state and results
are always kept.

  --extras LIST   with commas, from: $EXTRAS
                  (default: as last time, or else $DEFAULT_EXTRAS)
  --remove        stop the services and remove the programs
END
}

say() { echo "install: $*"; }
fail() { say "$@" >&2 && exit 1; }
is_installed() { [[ -e $UNITS/edge-$1.service ]]; }

# require_runtime DEBIAN_ARCHITECTURE MACHINE PYTHON_MINOR_VERSION
require_runtime() {
    local remedy="install the 64-bit Raspberry Pi OS"
    if [[ $2 == armv6l ]]; then
        fail "no TensorFlow Lite runtime is built for the Pi 1 or Zero: use a Zero 2, or a Pi 2 or later"
    elif (($3 < 11)); then
        fail "this needs Python 3.11 or later, and the system has 3.$3: $remedy"
    elif [[ $1 == armhf ]] && (($3 > 11)); then
        fail "no TensorFlow Lite runtime is built for 32-bit Python 3.$3: $remedy, or 32-bit Bookworm"
    elif [[ ! $1 =~ ^(arm64|armhf|amd64)$ ]]; then
        fail "no TensorFlow Lite runtime is built for $1: use a 64-bit system"
    fi
}

# pip only warns of an extra that does not exist.
require_extras() {
    local extra
    for extra in ${1//,/ }; do
        [[ " $EXTRAS " == *" $extra "* ]] || fail "there is no extra called $extra: choose from $EXTRAS"
    done
}

install_system_packages() {
    local wanted=(python3-venv logrotate openssl) missing=() package
    [[ $architecture != armhf ]] || wanted+=("${ARMHF_LIBRARIES[@]}")
    for package in "${wanted[@]}"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1) == installed ]] ||
            missing+=("$package")
    done
    if ((${#missing[@]})); then
        apt-get update
        DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${missing[@]}"
    fi
}

# A release is named by all that it is built from, so a second run finds nothing to build.
release_name() {
    {
        echo "$extras $python_minor"
        cd "$CHECKOUT"
        find pyproject.toml edge_agent server_stub models deploy -type f ! -name '*.pyc' -print0 |
            LC_ALL=C sort -z | xargs -0 sha256sum
    } | sha256sum | cut -c 1-12
}

build_release() {
    say "building $release"
    rm -rf "$release"
    "$PYTHON" -m venv "$release"
    # Compiling would take a Pi hours, and /tmp may be in memory.
    local pip=(env TMPDIR=/var/tmp "$release/bin/pip" install --no-cache-dir --only-binary :all:)
    if [[ $architecture == armhf ]]; then
        # On a 64-bit kernel the machine is called aarch64, which selects the 64-bit runtime.
        # Under linux32 it is armv8l, for which only a newer pip takes armv7l wheels.
        "${pip[@]}" 'pip>=24.1'
        pip=(setarch linux32 "${pip[@]}")
    fi
    "${pip[@]}" "$CHECKOUT${extras:+[$extras]}"
    "$release/bin/edge-agent" check --model mobilenet-v2 --policy always-local >"$release/check.log" ||
        fail "the new build cannot classify: $(tail -n 1 "$release/check.log")"
    "$release/bin/edge-server" --help >/dev/null
    install -D -m 644 -t "$release/deploy" "$CHECKOUT"/deploy/{*.service,edge-agent.sh}
    echo "$extras" >"$release/extras"
    sync --file-system "$release"
}

# Creates what belongs to the user from then on, unless it is there.
prepare_part() {
    local part=$1 user=edge-$1
    id "$user" &>/dev/null ||
        useradd --system --user-group --home-dir "/var/lib/$user" --shell /usr/sbin/nologin "$user"
    mkdir -p "$CONFIG"
    [[ ! -e $CONFIG/$part.yaml ]] || return 0
    if [[ $part == server && ! -e $CONFIG/token ]]; then
        (umask 077 && openssl rand -hex 24 >"$CONFIG/token")
    elif [[ $part == agent && ! -e $INBOX ]]; then
        install -d -m 2750 -o "${SUDO_USER:-root}" -g "$user" "$INBOX"
    fi
    # It may come to hold a camera's password.
    install -m 640 -g "$user" "$CHECKOUT/deploy/$part.yaml" "$CONFIG/$part.yaml"
}

# switch_to RELEASE PART...
switch_to() {
    local target=$1 part
    ln -sfn "$target" "$CURRENT.new"
    mv -T "$CURRENT.new" "$CURRENT"
    for part in "${@:2}"; do
        install -D -m 644 -t "$UNITS" "$target/deploy/edge-$part.service"
        if [[ $part == agent ]]; then
            install -D "$target/deploy/edge-agent.sh" /usr/local/bin/edge-agent
            [[ -e /etc/logrotate.d/edge-agent ]] ||
                install -m 644 "$CHECKOUT/deploy/logrotate.conf" /etc/logrotate.d/edge-agent
        else
            ln -sfn "$CURRENT/bin/edge-server" /usr/local/bin/edge-server
        fi
    done
    sync --file-system "$PREFIX"
    systemctl daemon-reload
}

restart_and_verify() {
    local unit=edge-$1.service invocation
    if systemctl restart "$unit"; then
        invocation=$(systemctl show --value -p InvocationID "$unit")
        sleep "$SETTLE_S"
        if systemctl is-active --quiet "$unit" &&
            [[ $(systemctl show --value -p InvocationID "$unit") == "$invocation" ]]; then
            return
        fi
    fi
    journalctl --no-pager --lines 15 --output cat --unit "$unit" >&2
    fail "$unit does not run: its log is above"
}

undo_upgrade() {
    trap '' INT TERM HUP
    if [[ -n $previous && $(readlink "$CURRENT") != "$previous" ]]; then
        switch_to "$previous" "${installed[@]}"
        for part in "${running[@]}"; do
            systemctl restart "edge-$part.service" || true
        done
    fi
    rm -rf "$release"
    say "that failed${previous:+, and the earlier version stays in place}" >&2
}

upgrade() {
    local part
    running=()
    trap undo_upgrade EXIT
    build_release
    for part in "${installed[@]}"; do
        if systemctl is-active --quiet "edge-$part.service"; then running+=("$part"); fi
    done
    switch_to "$release" "${installed[@]}"
    for part in "${running[@]}"; do restart_and_verify "$part"; done
    trap - EXIT
    find "$PREFIX/releases" -mindepth 1 -maxdepth 1 ! -path "$release" -exec rm -rf {} +
}

install_parts() {
    local part
    architecture=$(dpkg --print-architecture)
    python_minor=$("$PYTHON" -c 'import sys; print(sys.version_info.minor)')
    require_runtime "$architecture" "$(uname -m)" "$python_minor"
    install_system_packages
    extras=${extras-$(cat "$CURRENT/extras" 2>/dev/null || echo "$DEFAULT_EXTRAS")}
    release=$PREFIX/releases/$(release_name)
    previous=
    [[ ! -d $CURRENT ]] || previous=$(readlink "$CURRENT")
    if [[ $release == "$previous" ]]; then
        switch_to "$release" "${installed[@]}" # Completes a switch that a power cut interrupted.
    else
        upgrade
    fi

    for part in "${chosen[@]}"; do prepare_part "$part"; done
    for part in "${chosen[@]}"; do
        # A service that its owner has stopped or disabled stays so.
        if ! is_installed "$part"; then
            switch_to "$release" "$part"
            systemctl enable --quiet "edge-$part.service"
            restart_and_verify "$part"
        elif systemctl is-failed --quiet "edge-$part.service"; then
            restart_and_verify "$part"
        fi
        say "edge-$part is $(systemctl is-active "edge-$part"); its settings are in $CONFIG/$part.yaml"
    done
}

remove_parts() {
    local part
    for part in "${chosen[@]}"; do
        is_installed "$part" || continue
        systemctl disable --quiet --now "edge-$part.service"
        rm -f "$UNITS/edge-$part.service" "/usr/local/bin/edge-$part"
        say "edge-$part is removed; $CONFIG and /var/lib/edge-$part are kept"
    done
    systemctl daemon-reload
    is_installed agent || is_installed server || rm -rf "$PREFIX"
}

main() {
    local action=install_parts named="" part
    unset extras
    while (($#)); do
        case $1 in
        agent | server) named+=" $1" ;;
        --extras) extras=${2?needs a list, such as camera,mqtt} && shift ;;
        --extras=*) extras=${1#*=} ;;
        --remove) action=remove_parts ;;
        -h | --help) usage && exit ;;
        *) usage >&2 && exit 2 ;;
        esac
        shift
    done
    require_extras "${extras:-}"
    ((EUID == 0)) || fail "this needs root: run it with sudo"
    [[ -d /run/systemd/system ]] || fail "systemd is not running here: use pip install . instead"
    umask 022
    exec 9>/run/edge-agent-install.lock
    flock --nonblock 9 || fail "another install is under way: wait for it"

    installed=() chosen=()
    for part in "${PARTS[@]}"; do
        if is_installed "$part"; then installed+=("$part"); fi
    done
    for part in "${PARTS[@]}"; do
        if [[ ${named:-${installed[*]:-agent}} == *$part* ]]; then chosen+=("$part"); fi
    done
    "$action"
}

[[ ${BASH_SOURCE[0]} != "$0" ]] || main "$@"
