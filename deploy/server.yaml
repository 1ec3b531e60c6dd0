# The server's settings. To switch one on, remove the # in front of it. Then:
#   sudo systemctl restart edge-server
# Every option in `edge-server --help` has a key here. Relative paths start in this folder.

# --- The model

# A bundled model, or a .tflite or .onnx file. It should be better than the agents' own.
# In its place, `huggingface: microsoft/resnet-50` serves a model from Hugging Face.
model: mobilenet-v2
# These three are needed only if the model does not carry them.
#labels: labels.txt
#mean: 127.5
#std: 127.5

# --- Who may ask

# Lets other machines in, if they have the token in /etc/edge-agent/token.
# Unlike one address of this machine, 0.0.0.0 works before the network is up.
#host: 0.0.0.0
#port: 8000
# HTTPS. deploy/certify.sh makes this file.
#tls_cert: server.pem

# --- The cost that it reports with each answer

#cost_per_request: 0.3
#cost_per_mb: 0.1
#cost_per_second: 0.25

# --- Load

# Inferences at once. The default is one a core.
#workers: 2
# Refuse requests that would queue for longer than this many seconds.
#max_wait: 2
