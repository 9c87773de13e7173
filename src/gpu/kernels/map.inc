// Runs the program of MapParameters. The kernel has defined VALUE, and APPLY for one instruction.

// The slots are picked by comparisons, so that they stay in registers.
FUNCTION VALUE run_program(VALUE u, VALUE v, VALUE w, VALUE x) {
  VALUE slots[kMapSlots];
  UNROLL for (int s = 0; s < kMapSlots; ++s) slots[s] = VALUE(p.constants[s]);
  if (p.types[1] != 0) slots[1] = u;
  if (p.types[2] != 0) slots[2] = v;
  if (p.types[3] != 0) slots[3] = w;
  if (p.types[4] != 0) slots[4] = x;
  u = slots[1];
  v = slots[2];
  w = slots[3];
  ROLLED for (int i = 0; i < p.count; ++i) {
    MapInstruction instruction = p.instructions[i];
    if (p.count > 1) {
      UNROLL for (int s = 1; s < kMapSlots; ++s) {
        if ((instruction.slots & 0xFF) == s) u = slots[s];
        if (((instruction.slots >> 8) & 0xFF) == s) v = slots[s];
        if (((instruction.slots >> 16) & 0xFF) == s) w = slots[s];
      }
    }
    u = APPLY(instruction.operation, u, v, w);
    int result = instruction.slots >> 24;
    if (result == 0) break;
    UNROLL for (int s = 1; s < kMapSlots; ++s) {
      if (result == s) slots[s] = u;
    }
  }
  return u;
}
