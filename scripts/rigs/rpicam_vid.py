#!/usr/bin/python3
"""Stands in for rpicam-vid inside the service's sandbox. /rig/frame.jpg is the camera."""

import grp
import os
import socket
import sys
import time
from pathlib import Path

NETLINK_KOBJECT_UEVENT = 15

socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, NETLINK_KOBJECT_UEVENT).close()
if grp.getgrnam("video").gr_gid not in os.getgroups():
    sys.exit("not in the video group")
if "--list-cameras" in sys.argv:
    sys.exit()
camera = Path("/rig/frame.jpg")
while camera.exists():
    sys.stdout.buffer.write(camera.read_bytes())
    sys.stdout.buffer.flush()
    time.sleep(0.5)
sys.exit("ERROR: *** no cameras available ***")
