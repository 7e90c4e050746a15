# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the source tree.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
PATH=$PWD/build/daemon/controller:$PWD/build/cli:$PATH:/usr/sbin:/sbin

# Prints the comment at the top of the running script.
usage() {
    sed -n '1d; /^#/!q; s/^# \?//p' "scripts/${0##*/}"
}

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# configure DIRECTORY [MESON OPTION...]
configure() {
    [[ -f $1/build.ninja ]] || meson setup "$@" | { grep -E 'ERROR|WARNING' || true; }
}

build_programs() {
    echo "Building lund in $PWD/build"
    configure build
    ninja -C build --quiet daemon/controller/lund cli/lunctl
}

# await PID COMMAND...: polls until the command succeeds. Fails if the process ends first.
await() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" &>/dev/null; do
        kill -0 "$1" 2>/dev/null && ((SECONDS < deadline)) || return 1
        sleep 0.05
    done
}

# Starts lund on $LUND_DIR, waits until it is ready, and sets lund_pid. It has a session of its own,
# so that it can outlive the script and its terminal.
start_lund() {
    setsid lund --dir "$LUND_DIR" </dev/null >>"$LUND_DIR/lund.log" 2>&1 &
    lund_pid=$!
    await "$lund_pid" grep -F "(pid $lund_pid) is ready" "$LUND_DIR/lund.log" ||
        die "lund did not start. Its log:"$'\n'"$(<"$LUND_DIR/lund.log")"
}

# stop PID [SIGNAL]: ends a child of this shell, if PID is not empty, and waits for it.
stop() {
    [[ -n $1 ]] || return 0
    {
        kill -s "${2:-TERM}" "$1"
        wait "$1"
    } 2>/dev/null || true
}
