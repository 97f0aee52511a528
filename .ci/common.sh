# Sourced by `run` and `full`: one target folder, one Python environment, and timed steps.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
root=$PWD
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}
export CARGO_INCREMENTAL=0
export PATH=$CARGO_TARGET_DIR/venv/bin:$PATH:$HOME/.cargo/bin

step() {
    printf '\n==> [%3d s] %s\n' "$SECONDS" "$*"
    "$@"
}

# Installs the Debian packages that are missing. Elsewhere it only names them.
system_packages() {
    command -v dpkg >/dev/null || { echo "make sure that these are installed: $*"; return; }
    dpkg -s "$@" >/dev/null 2>&1 && return
    local sudo=sudo
    [ "$(id -u)" != 0 ] || sudo=
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@"
}

python_packages() {
    [ -x "$CARGO_TARGET_DIR/venv/bin/pip" ] || python3 -m venv "$CARGO_TARGET_DIR/venv"
    pip install --quiet --disable-pip-version-check "$@"
}

# Runs cargo on the example application, with the workspace's versions of every dependency.
example_cargo() {
    [ examples/rust/Cargo.lock -nt Cargo.lock ] || cp Cargo.lock examples/rust/
    (cd examples/rust && cargo "$@")
}
