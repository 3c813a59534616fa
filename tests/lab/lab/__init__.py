"""The lab: an emulated KVM host with Intel PT, and the tenant VMs inside it."""
