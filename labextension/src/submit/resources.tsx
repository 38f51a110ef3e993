// The dialog that edits a cell's resources, with what the cluster has free beside them.

import { Dialog, showDialog } from '@jupyterlab/apputils';
import { ReactWidget } from '@jupyterlab/ui-components';
import React, { useEffect, useLayoutEffect, useState } from 'react';

import { allocationText } from '../allocations';
import { IJob, IPartition, request } from '../api';
import { Problem, Select } from '../components';
import { trans } from '../translation';
import { formatDuration } from '../views';
import { messageOf } from '../wording';
import {
  asksFor,
  PATTERNS,
  Place,
  placeOf,
  valuesOf,
  withPlace,
  withProfile,
  withValues,
  withWait
} from './line';
import { MemoryRemark } from './memory';
import { quoted } from './words';

/** Of one type, or of all if `kind` is empty. */
function gpusIn(partition: IPartition, kind = ''): { total: number; free: number } {
  const tallies = Object.entries(partition.gpus).filter(([name]) => !kind || quoted(name) === kind);
  const sum = (key: 'total' | 'free') => tallies.reduce((n, [, tally]) => n + tally[key], 0);
  return { total: sum('total'), free: sum('free') };
}

function freeIn(partition: IPartition, kind = ''): string {
  const { free, total } = gpusIn(partition, kind);
  return total
    ? trans.__('%1 of %2 GPUs free', free, total)
    : trans.__('%1 of %2 CPUs free', partition.cpus.free, partition.cpus.total);
}

function outlook(partition: IPartition | undefined, gpus?: string): string {
  const [kind, typed] = splitGpus(gpus);
  const count = Number(typed);
  if (!partition || !count) {
    return '';
  }
  const { free, total } = gpusIn(partition, kind);
  if (count > total) {
    return trans._n('%2 has %1 such GPU.', '%2 has %1 such GPUs.', total, partition.name);
  }
  return count > free ? trans.__('Only %1 are free now, so the job will wait.', free) : '';
}

/** The type and the count. `a100:2` and `gpu:a100:2` name a type. A colon in `{...}` is Python's. */
function splitGpus(text = ''): [kind: string, count: string] {
  const [, kind, count] = /^(?:gpu:)?(?:([^{]*):)?(.*)$/i.exec(text) ?? [];
  return [kind ?? '', count];
}

export function Form(props: {
  line: string;
  profiles: Record<string, string>;
  held?: IJob;
  onChange: (line: string) => void;
  /** For a whole notebook, which has one node and no cell to wait in: its own fields. */
  whole?: JSX.Element;
}): JSX.Element {
  // The fields' edits lie over a line, which choosing a profile replaces.
  const [base, setBase] = useState(props.line);
  const [edits, setEdits] = useState<Record<string, string>>({});
  const [wait, setWait] = useState('wait' in valuesOf(props.line));
  const values = { ...valuesOf(base), ...edits };
  const [[kind, count], setGpus] = useState(splitGpus(values.gpus));
  const [place, setPlace] = useState(placeOf(props.line));
  const line = withPlace(withWait(withValues(base, edits), wait), place);
  useLayoutEffect(() => {
    props.onChange(line);
  });
  const [partitions, setPartitions] = useState<IPartition[] | null>(null);
  const [isSlurm, setIsSlurm] = useState(true);
  const [problem, setProblem] = useState('');
  useEffect(() => {
    request<{ backend: string; partitions: IPartition[] }>('choices').then(
      answer => {
        setPartitions(answer.partitions);
        setIsSlurm(answer.backend !== 'local');
      },
      error => setProblem(messageOf(error))
    );
  }, []);

  const profileNamed = (word: string) =>
    Object.keys(props.profiles).find(name => quoted(name).toLowerCase() === word.toLowerCase());
  const ofProfile = valuesOf(props.profiles[profileNamed(values.profile ?? '') ?? ''] ?? '');
  const chooseProfile = (word: string) => {
    const name = profileNamed(word);
    const own = word ? props.line : withValues(props.line, { profile: '' });
    const next = name ? withProfile(props.line, name) : own;
    // What was entered here stays, unless the profile has its own.
    const kept = Object.fromEntries(
      Object.entries(edits).filter(([option]) => !name || !asksFor(props.profiles[name], option))
    );
    setBase(next);
    setEdits(kept);
    setGpus(splitGpus(kept.gpus ?? valuesOf(next).gpus));
  };
  const edit = (changes: Record<string, string>) => setEdits({ ...edits, ...changes });
  const editGpus = (newKind: string, newCount: string) => {
    setGpus([newKind, newCount]);
    const gpus = newCount && (newKind ? `${newKind}:${newCount}` : newCount);
    edit({ gpus });
  };
  const usual = partitions?.find(each => each.default) ?? partitions?.[0];
  const partition =
    partitions?.find(each => quoted(each.name) === (values.partition || ofProfile.partition)) ??
    usual;

  const list = (
    label: string,
    value: string,
    options: [string, string][],
    onChange: (value: string) => void,
    unset = trans.__('Default')
  ) => {
    const known = options.map(([name, text]): [string, string] => [quoted(name), text]);
    if (value && !known.some(([name]) => name === value)) {
      known.push([value, value]);
    }
    return (
      known.length > 0 && (
        <label>
          {label}
          <Select
            label={label}
            value={value}
            options={[['', unset], ...known]}
            onChange={onChange}
          />
        </label>
      )
    );
  };
  /** What an empty field stands for. */
  const orProfiles = <T,>(name: string, usual: T) =>
    ofProfile[name] ? trans.__('%1, from the profile', ofProfile[name]) : usual;
  const choice = (label: string, name: string, options: [string, string][], unset?: string) =>
    list(
      label,
      values[name] ?? '',
      options,
      value => edit({ [name]: value }),
      orProfiles(name, unset)
    );
  const field = (
    label: string,
    value: string,
    pattern: string,
    hint: string,
    onChange: (value: string) => void
  ) => (
    <label>
      {label}
      <input
        className="jp-mod-styled"
        value={value}
        pattern={` *(${pattern}) *`}
        placeholder={hint}
        title={hint}
        onChange={event => onChange(event.target.value)}
      />
    </label>
  );
  const text = (label: string, name: string, pattern: string, hint: string) =>
    field(label, values[name] ?? '', pattern, orProfiles(name, hint), value =>
      edit({ [name]: value })
    );
  const names = (all: string[] = []) => all.map((name): [string, string] => [name, name]);
  const accounts = partition?.accounts ?? [];
  const account = accounts.find(each =>
    values.account ? quoted(each.name) === values.account : each.default
  );

  const where = list(
    trans.__('Run in'),
    place,
    [
      ['queue', trans.__('The queue')],
      ['live', trans.__("The allocation's live workers")]
    ],
    value => setPlace(value as Place),
    props.held
      ? trans.__("This notebook's allocation, if the job fits")
      : trans.__('The queue, or an allocation once one is held')
  );
  if (place === 'live') {
    return (
      <div className="gpulab-form">
        <div className="gpulab-form-start">{where}</div>
        <div className="gpulab-form-end">
          <div role="status" className="gpulab-muted">
            {props.held
              ? `${props.held.resources} · ${allocationText(props.held)}`
              : trans.__('Live workers need an allocation. To hold one: %1', '%alloc --gpus 1')}
          </div>
          <div>{trans.__('The cell waits, and its variables stay in the workers.')}</div>
          <code>{`%%submit ${line}`}</code>
        </div>
      </div>
    );
  }

  const limit = partition?.seconds;
  const mayRunInside = props.held && place !== 'queue';
  return (
    <div className="gpulab-form">
      {props.whole ?? <div className="gpulab-form-start">{where}</div>}
      <div className="gpulab-form-start">
        {list(
          trans.__('Profile'),
          values.profile ?? '',
          Object.entries(props.profiles).map(([name, options]) => [name, `${name}: ${options}`]),
          chooseProfile,
          trans.__('None')
        )}
      </div>
      {field(
        trans.__('GPUs'),
        count,
        `0|${PATTERNS.count}`,
        orProfiles('gpus', trans.__('For the whole job')),
        value => editGpus(kind, value.trim())
      )}
      {list(
        trans.__('GPU type'),
        kind,
        Object.keys(partition?.gpus ?? {})
          .filter(Boolean)
          .map(name => [name, `${name}: ${freeIn(partition!, quoted(name))}`]),
        value => editGpus(value, count || splitGpus(ofProfile.gpus)[1] || '1'),
        trans.__('Any')
      )}
      {text(
        trans.__('Time limit'),
        'time',
        PATTERNS.time,
        limit ? trans.__('Up to %1', formatDuration(limit)) : trans.__('Such as 90m or 2h')
      )}
      {text(trans.__('Memory on each node'), 'mem', PATTERNS.size, trans.__('Such as 16G'))}
      {text(trans.__('CPUs for each rank'), 'cpus-per-task', PATTERNS.count, trans.__('Such as 4'))}
      {!props.whole && text(trans.__('Nodes'), 'nodes', PATTERNS.count, '1')}
      {choice(
        trans.__('Partition'),
        'partition',
        (isSlurm ? (partitions ?? []) : []).map(each => [
          each.name,
          `${each.name}: ${freeIn(each)}`
        ]),
        usual?.default ? trans.__('Default (%1)', usual.name) : undefined
      )}
      {choice(trans.__('Account'), 'account', names(accounts.map(each => each.name)))}
      {choice(trans.__('QOS'), 'qos', names(account?.qos))}
      <div className="gpulab-form-end">
        {!props.whole && (
          <label className="gpulab-check">
            <input
              type="checkbox"
              checked={wait || 'wait' in ofProfile}
              disabled={'wait' in ofProfile}
              onChange={event => setWait(event.target.checked)}
            />
            {trans.__('Wait for the job and load its results, as Run All needs')}
          </label>
        )}
        <MemoryRemark line={line} />
        <Problem text={problem} />
        <div role="status" className="gpulab-muted">
          {mayRunInside
            ? `${props.held!.resources} · ${allocationText(props.held!)}`
            : partitions || problem
              ? outlook(partition, values.gpus || ofProfile.gpus)
              : trans.__('Asking what is free…')}
        </div>
        {!props.whole && <code>{`%%submit ${line}`}</code>}
      </div>
    </div>
  );
}

/** The edited options, or null if the user backed out. */
export async function chooseResources(
  line: string,
  profiles: Record<string, string>,
  held?: IJob
): Promise<string | null> {
  let chosen = line;
  const { button } = await showDialog({
    title: trans.__('Resources for This Cell'),
    body: ReactWidget.create(
      <Form line={line} profiles={profiles} held={held} onChange={next => (chosen = next)} />
    ),
    focusNodeSelector: 'input',
    buttons: [Dialog.cancelButton(), Dialog.okButton({ label: trans.__('Submit') })]
  });
  return button.accept ? chosen : null;
}
