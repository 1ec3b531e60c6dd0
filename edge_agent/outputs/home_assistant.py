"""The message from which Home Assistant makes a device for the agent."""

import hashlib
import json
import re
from importlib.metadata import version

STATUS_TOPIC = "homeassistant/status"

# Home Assistant takes these for the lack of a state (`PAYLOAD_NONE` in its mqtt/sensor.py), and
# strips ordinary spaces. A zero-width one keeps them names.
_LABEL_TEMPLATE = (
    "{{ value_json.label[:255] }}"
    "{{ '\N{ZERO WIDTH SPACE}' if value_json.label in ('None', 'unknown', 'unavailable') else '' }}"
)


def discovery(topic: str, binary: bool) -> tuple[str, str]:
    """Its topic and its payload. The agent's own topic is the device's identity."""
    slug = re.sub(r"[^a-z0-9]+", "_", topic.lower())
    device = f"{slug}_{hashlib.sha256(topic.encode()).hexdigest()[:6]}"
    components = {
        "label": {
            "platform": "sensor",
            "name": "Label",
            "value_template": _LABEL_TEMPLATE,
            "json_attributes_topic": f"{topic}/answer",
        },
        "picture": {"platform": "image", "name": "Last visit", "image_topic": f"{topic}/picture"},
        "problem": {
            "platform": "binary_sensor",
            "name": "Problem",
            "device_class": "problem",
            "state_topic": f"{topic}/problem",
            "value_template": "{{ 'ON' if value_json else 'OFF' }}",
            "json_attributes_topic": f"{topic}/problem",
        },
    }
    if binary:
        components["positive"] = {
            "platform": "binary_sensor",
            "name": "Positive",
            "value_template": "{{ 'ON' if value_json.positive else 'OFF' }}",
        }
    payload = {
        "device": {"identifiers": [device], "name": topic.replace("/", " "), "model": "edge-agent"},
        "origin": {"name": "edge-agent", "sw_version": version("edge-agent")},
        "state_topic": f"{topic}/answer",
        "availability_topic": f"{topic}/availability",
        "components": {
            key: component | {"unique_id": f"{device}_{key}"}
            for key, component in components.items()
        },
    }
    return f"homeassistant/device/{device}/config", json.dumps(payload)
