"""The loop process: one thread that paces a rig and hands its rows to the supervisor."""
