#!/bin/bash
# Gives the installed server a TLS certificate from a private authority, which is made once.
set -euo pipefail

if (($# == 0 || EUID != 0)) || [[ $1 == -* ]] || ! id edge-server &>/dev/null; then
    echo "usage, where the server is installed: sudo deploy/certify.sh NAME_OR_ADDRESS..." >&2
    exit 2
fi
names=()
for name; do
    if [[ $name =~ ^[0-9.]+$|: ]]; then names+=("IP:$name"); else names+=("DNS:$name"); fi
done

cd /etc/edge-agent
umask 077
issue() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 "$@"
}
# Python 3.13 refuses an authority that does not state its key's usage.
[[ -e ca.pem ]] || issue -keyout ca.key -out ca.pem -subj "/CN=edge-agent private authority" \
    -addext keyUsage=critical,keyCertSign
issue -CA ca.pem -CAkey ca.key -keyout server.new -out server.new -subj /CN=edge-server \
    -addext basicConstraints=critical,CA:FALSE -addext extendedKeyUsage=serverAuth \
    -addext "subjectAltName=$(IFS=, && echo "${names[*]}")"
chmod 644 ca.pem
chmod 640 server.new
chgrp edge-server server.new
mv server.new server.pem
echo "server.yaml needs \`tls_cert: server.pem\`; each agent needs a copy of $PWD/ca.pem"
