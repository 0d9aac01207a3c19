label: null
step: auto
watch: train
