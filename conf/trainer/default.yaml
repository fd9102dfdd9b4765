# Any other flag of Lightning's Trainer can be set too, as in trainer.limit_train_batches=10.
max_epochs: 20
accelerator: auto
devices: 1
num_nodes: 1
precision: auto # bfloat16 where the hardware has it
