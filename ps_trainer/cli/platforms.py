"""`ps-trainer launch` for a cluster file that names other machines. Their files cannot be checked from here."""

import shlex
from dataclasses import replace

from ps_trainer.cli.options import Arguments
from ps_trainer.config import checks
from ps_trainer.config.settings import Settings
from ps_trainer.errors import BadInput, Failure, missing_extra
from ps_trainer.launch import kubernetes, slurm, ssh, vertex
from ps_trainer.launch.by_hand import by_hand_commands
from ps_trainer.launch.command import listing
from ps_trainer.launch.job import run_job
from ps_trainer.launch.schemas import Containers, Kubernetes, SeveralHosts, Slurm, Ssh, Vertex
from ps_trainer.report import console

_CONTAINERS_STARTUP_SECONDS = 1800  # a machine may have to be made, and an image of some gigabytes pulled


def launch_elsewhere(
    cluster: SeveralHosts | Slurm | Kubernetes | Vertex, arguments: Arguments, settings: Settings, *, dry_run: bool
) -> int:
    checks.require(settings, "train_files", *([] if isinstance(cluster, Vertex) else ["checkpoint_dir"]))
    if isinstance(cluster, Containers) and "startup_timeout" not in settings.model_fields_set:
        arguments = replace(arguments, flags={**arguments.flags, "startup_timeout": str(_CONTAINERS_STARTUP_SECONDS)})
    options = arguments.for_other_hosts()
    match cluster:
        case Ssh():
            return _over_ssh(cluster, options, settings, dry_run)
        case SeveralHosts():
            commands = by_hand_commands(cluster, ["train", *options], chief_gpu=settings.chief_gpu)
            return _show(f"# Run each command on its host, in a shell of its own, in any order.\n{listing(commands)}")
        case Slurm():
            script = slurm.batch_script(cluster, options)
            return _show(script) if dry_run else slurm.submit(cluster, script)
        case Kubernetes():
            fix = "Put it under one of the cluster file's volumes, or on gs:// or s3://."
            checks.check_outputs_outlive("pod", settings, cluster.volumes, fix)
            manifest = kubernetes.manifest(cluster, options, chief_gpu=settings.chief_gpu)
            return _show(manifest) if dry_run else kubernetes.submit(cluster, manifest)
        case Vertex():
            return _on_vertex(cluster, options, settings, dry_run)


def _over_ssh(cluster: Ssh, options: list[str], settings: Settings, dry_run: bool) -> int:
    commands = ssh.ssh_commands(cluster, ["train", *options], chief_gpu=settings.chief_gpu)
    if dry_run:
        host_checks = [shlex.join(ssh.check_command(cluster, host)) for host in dict.fromkeys(cluster.hosts)]
        note = "# Each role below stops unless the launcher keeps writing to its standard input."
        return _show("\n".join(["# First, a check of each host.", *host_checks, note, listing(commands)]))
    if problems := [f"\n  {problem}" for problem in ssh.check_hosts(cluster).values() if problem]:
        raise Failure(f"Nothing was started.{''.join(problems)}")
    return run_job(commands)


def _on_vertex(cluster: Vertex, options: list[str], settings: Settings, dry_run: bool) -> int:
    if not (settings.checkpoint_dir or cluster.output_dir):
        raise BadInput("Missing --checkpoint_dir. Give it, or set output_dir in the cluster file.")
    checks.check_outputs_outlive("machine", settings, ["/gcs"], "Put it on gs://, or under /gcs.")
    job = vertex.custom_job(cluster, options, chief_gpu=settings.chief_gpu)
    if dry_run:
        return _show(vertex.request(cluster, job))
    try:
        from ps_trainer.launch import vertex_client
    except ImportError:
        raise missing_extra("vertex", "`launcher: vertex`") from None
    return vertex_client.run(cluster, job)


def _show(text: str) -> int:
    console.output(text)
    return 0
