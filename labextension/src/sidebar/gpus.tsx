// The live GPUs of this session, or of a job.

import React, { useState } from 'react';

import { Problem, Select, useStore } from '../components';
import { isOver } from '../states';
import { JobStore } from '../store';
import { trans } from '../translation';
import { shortName } from '../wording';
import { SharedView, useAnswer } from './section';

const SECONDS = 2;

export function Gpus({ store, visible }: { store: JobStore; visible: boolean }): JSX.Element {
  const [chosen, setChosen] = useState('');
  useStore(store, visible);
  const job = store.get(chosen);
  const { answer, problem } = useAnswer<object>(
    job ? `jobs/${job.id}/metrics` : 'gpus',
    visible && !store.problem,
    job && isOver(job) ? 0 : SECONDS
  );
  // Any job that the list has found is in the store.
  const jobs = visible ? store.jobs.sort((a, b) => Number(isOver(a)) - Number(isOver(b))) : [];
  return (
    <>
      <Select
        label={trans.__('Whose GPUs are shown')}
        value={job?.id ?? ''}
        options={[
          ['', trans.__('This session')],
          ...jobs.map((each): [string, string] => [each.id, `${shortName(each)} (${each.id})`])
        ]}
        onChange={setChosen}
      />
      <Problem text={problem} />
      <SharedView data={answer} />
    </>
  );
}
