"""The names of torch.compile's stages and parts."""

# Each torch.compile backend, earliest first, with the stage that it adds to the one before.
STAGES = {"eager": "dynamo", "aot_eager": "aot_autograd", "inductor": "inductor"}

PASS, DECOMPOSITION, LOWERING = "pass", "decomposition", "lowering"
CODE_GENERATION = "code generation"
VECTORS = "switch cpp.simdlen"
# Where a probe lists the parts that a compile has used.
PARTS_FILE = "parts.txt"
