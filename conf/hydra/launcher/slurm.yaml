# One Slurm job array. Needs the extra 'slurm'. Add hydra.launcher.partition=NAME, and for a GPU
# hydra.launcher.gres=gpu:1.
defaults: [submitit_slurm]
timeout_min: 120
cpus_per_task: 2
mem_gb: 4
array_parallelism: 64
