artifact_location: file:///work/main/mlruns/0
creation_time: 1798679709940
experiment_id: '0'
last_update_time: 1798679709940
lifecycle_stage: active
name: Default
