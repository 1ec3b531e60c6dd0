# The agent's settings. To switch one on, remove the # in front of it. Then:
#   sudo edge-agent check && sudo systemctl restart edge-agent
# Every option in `edge-agent --help` has a key here. Relative paths start in this folder.
# The service itself sets `watch` and `state_dir`, and can write only in
# /var/lib/edge-agent and /var/log/edge-agent.

# --- What to look at

# A folder, which is followed for new images; picamera; /dev/video0; or rtsp://HOST/PATH.
source: /srv/edge-agent
# For a camera: the most frames to take a second.
#fps: 2
# Only this part of the picture: left, top, right, bottom.
#region: [0.25, 0.25, 0.75, 0.75]

# --- The model

# A bundled model, or a .tflite file.
model: mobilenet-v2
# These three are needed only if the model does not carry them.
#labels: labels.txt
#mean: 127.5
#std: 127.5
# Ask one yes-or-no question: these classes against the rest.
#positive: [cat]

# --- Offloading

# always-local sends nothing anywhere. Once you give a server, change it to hi-bayes.
policy: always-local
# Its token goes in /etc/edge-agent/token.
#server: https://big-box.local:8000
#ca_file: ca.pem
# The longest wait for an answer, in seconds. After it, the local answer stands.
#deadline: 5
# Caps that are never exceeded, across restarts too. A month's accrues day by day.
#budget: [500/day, 200MB/month]

# --- Prices, in any one unit

# A false alarm and a miss. Without `positive`, a model of many classes takes cost_error instead.
#cost_fp: 1
#cost_fn: 5
# One offload, or `server` for the cost that the server reports.
#cost_offload: 0.2

# --- Results

# Files in this folder are rotated. Without `output`, results go to the journal.
output: /var/log/edge-agent/results.jsonl
# Megabytes for past answers and their pictures. With 0, nothing is asked again after an outage.
#history_mb: 200
# A trace for `edge-agent replay`.
#record: /var/log/edge-agent/trace.csv
# Each visit and each alert: in a file, and posted with the picture, as to ntfy.
#events: /var/log/edge-agent/events.jsonl
#webhook: https://ntfy.example.com/a-topic-that-nobody-can-guess
# The status page. Any address but this one needs a token, which must not be the server's.
#listen: 127.0.0.1:8080
#page_token_file: page-token
# A broker, such as Home Assistant's.
#mqtt: mqtt://edge@homeassistant.local
#mqtt_password_file: mqtt-password
# Only visits and alerts. `changes` adds each change of answer, and `results` every result.
#mqtt_send: events
# Keep offloaded samples with the server's labels, to train on.
#keep_dir: /var/lib/edge-agent/kept
