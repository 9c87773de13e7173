// For a kernel with LaneParameters, x, and `SHARED(float, partials, THREADS)`.

FUNCTION int team_member() { return (THREAD >> p.apart_bits) & (p.team - 1); }

FUNCTION int lane_number() {
  return flat_group() * (THREADS >> p.team_bits) +
         (p.apart == 1 ? THREAD >> p.team_bits : THREAD & (p.apart - 1));
}

// A team past the last lane does no work, but must come to the barriers.
FUNCTION int lane_length() { return lane_number() < p.lanes.count ? p.along.count : 0; }
FUNCTION Offsets lane_start() { return locate(p.lanes, min(lane_number(), p.lanes.count - 1)); }

FUNCTION float combine(int how, float u, float v) {
  if (how == kLaneMax) return larger(u, v);
  if (how == kLaneMin) return smaller(u, v);
  return how == kLaneProduct ? u * v : u + v;
}

// Of what `read_x` gave.
FUNCTION float combine_fours(int how, vec4 v) {
  return p.wide != 0 ? combine(how, combine(how, v.x, v.y), combine(how, v.z, v.w)) : v.x;
}

// Every thread of the group calls it, and gets its team's result.
FUNCTION float combine_team(int how, float value) {
  if (p.team == 1) return value;
#ifndef DIALECT_GLSL
  if (p.apart == 1 && p.team <= 32) {
    ROLLED for (int lanes = p.team >> 1; lanes > 0; lanes >>= 1) {
      value = combine(how, value, shfl_xor(value, lanes));
    }
    return value;
  }
#endif
  int member = team_member();
  int first = THREAD - member * p.apart;
  partials[THREAD] = value;
  BARRIER();
  if (p.team > 16) {
    if (member < 16) {
      for (int i = member + 16; i < p.team; i += 16) {
        value = combine(how, value, partials[first + i * p.apart]);
      }
      partials[THREAD] = value;
    }
    BARRIER();
  }
  value = partials[first];
  for (int i = 1; i < min(p.team, 16); ++i) {
    value = combine(how, value, partials[first + i * p.apart]);
  }
  BARRIER();
  return value;
}
