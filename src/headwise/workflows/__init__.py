"""The loops that join the parts, shared by the commands, the stages and the API."""
