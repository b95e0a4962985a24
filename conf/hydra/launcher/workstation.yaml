# Jobs side by side on this machine. Needs the extra 'workstation'.
defaults: [joblib]
n_jobs: 2
