#!/usr/bin/env bash
# Starts a Slurm controller and one node, runs a command beside them, and stops them:
#     bash tests/slurm.sh multiq study flappy --on slurm
# Needs Debian or Ubuntu, and root or sudo. Everything runs in namespaces of its own, where loopback
# is the only network (srun would otherwise listen on every address) and no process outlives it.
set -euo pipefail

if [ "$(id -u)" != 0 ]; then exec sudo --preserve-env=PATH bash "$0" "$@"; fi
PATH=$PATH:/usr/sbin

if [ -z "${INSIDE_SLURM_NAMESPACES:-}" ]; then
  if ! command -v slurmctld slurmd sbatch munged ip strace | wc -l | grep -qx 6; then
    bash "$(dirname "$0")/debian.sh" slurm-wlm munge iproute2 strace
  fi
  INSIDE_SLURM_NAMESPACES=1 exec unshare --net --pid --mount-proc --kill-child bash "$0" "$@"
fi

ip link set lo up
# Slurm looks addresses up with AI_ADDRCONFIG, which finds none where 127.0.0.1 is the only one.
ip address add 127.0.0.2/8 dev lo
home=$(mktemp -d)
trap '{ kill -KILL $(jobs -p); wait; } 2> /dev/null; rm -rf "$home"' EXIT
chmod 755 "$home"
host=$(hostname -s)
export SLURM_CONF=$home/slurm.conf
cat > "$SLURM_CONF" << CONF
ClusterName=multiq
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmUser=root
AuthInfo=socket=$home/munge.socket
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
MailProg=/bin/true
KillWait=5
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SchedulerParameters=batch_sched_delay=0,sched_interval=1
$(slurmd -C | head -1) NodeAddr=127.0.0.1
PartitionName=main Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
CONF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --force --socket "$home/munge.socket" --key-file "$home/munge.key" \
  --pid-file "$home/munged.pid" --seed-file "$home/munged.seed" &> "$home/munged.log" &
for _ in $(seq 100); do [ -S "$home/munge.socket" ] || sleep 0.1; done
slurmctld -D &> "$home/slurmctld.log" &
slurmd -D &> "$home/slurmd.log" &
for _ in $(seq 20); do
  if [ "$(timeout 1 sinfo --noheader --partition main --format %t 2> /dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 0.5
done
tail "$home"/*.log >&2
echo "Slurm did not start." >&2
exit 1
