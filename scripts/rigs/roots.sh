# shellcheck shell=bash
# Debian root file systems for the rigs, built once and kept in the scratch folder.

PROJECT=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
SCRATCH=${EDGE_RIG_DIR:-/var/tmp/edge-agent-rigs}

prepare_scratch() {
    if [[ $EUID != 0 ]] || ! command -v debootstrap >/dev/null; then
        echo "this rig needs root and debootstrap, on Debian" >&2
        exit 2
    fi
    mkdir -p "$SCRATCH"
    if [[ -L $SCRATCH || ! -O $SCRATCH ]]; then
        echo "$SCRATCH is not root's own folder: set EDGE_RIG_DIR to another" >&2
        exit 2
    fi
}

debian_mirror() {
    # shellcheck disable=SC2016 # apt expands this itself.
    apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p | grep . || {
        echo "apt knows no Debian mirror: run apt-get update" >&2
        return 1
    }
}

# build_root FOLDER SUITE ARCHITECTURE PACKAGE,PACKAGE...
build_root() {
    local root=$1 suite=$2 architecture=$3 packages=$4 mirror foreign=() package
    [[ -e $root/.complete ]] && return
    echo "building $root, once"
    mirror=$(debian_mirror)
    # Another processor's install scripts cannot run here, so its packages are only unpacked.
    [[ $architecture == "$(dpkg --print-architecture)" ]] || foreign=(--foreign)
    rm -rf --one-file-system "$root"
    # In a mount namespace, an interrupted build leaves nothing mounted.
    # logrotate would bring cron, which debootstrap installs in the wrong order on Trixie.
    unshare --mount debootstrap "${foreign[@]}" --variant=minbase --arch="$architecture" \
        --include="$packages" --exclude=cron,cron-daemon-common \
        "$suite" "$root" "$mirror" >"$root.log" 2>&1 || {
        tail "$root.log" >&2
        return 1
    }
    if ((${#foreign[@]})); then
        for package in "$root"/var/cache/apt/archives/*.deb; do
            dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
        done
    fi
    rm "$root"/var/cache/apt/archives/*.deb
    touch "$root/.complete"
}

# Changes when the project's dependencies may have.
dependency_stamp() {
    sha256sum <"$PROJECT/pyproject.toml" | cut -c 1-12
}
