// The remark on an amount of memory with no unit, for every form that takes one.

import React from 'react';

import { trans } from '../translation';
import { doubtfulMemory } from './line';

/** `line` holds options. */
export function MemoryRemark({ line }: { line: string }): JSX.Element {
  const number = doubtfulMemory(line);
  return (
    <div className="gpulab-problem" aria-live="polite">
      {number && trans.__('%1 with no unit is %1 MiB. For %1 GiB, write %1G.', number)}
    </div>
  );
}
