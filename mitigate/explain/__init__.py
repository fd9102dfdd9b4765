"""Score-CAM and the maps of its variation between groups (D-AM-V)."""
