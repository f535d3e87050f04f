"""What the components themselves show: logs, Warning events, edits, the control plane, webhooks and volumes."""
