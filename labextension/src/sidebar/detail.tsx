// One job in a tab of its own: its card, then its files, facts, code, log and script.

import { MainAreaWidget } from '@jupyterlab/apputils';
import { Time } from '@jupyterlab/coreutils';
import { Panel } from '@lumino/widgets';
import React, { Fragment } from 'react';

import { IDetail, IJob, IWrittenFile } from '../api';
import { JobCard } from '../card/card';
import { Problem, useStore } from '../components';
import { gpuIcon } from '../icons';
import { IServices } from '../services';
import { isOver } from '../states';
import { titleByJob } from '../tabs';
import { trans } from '../translation';
import { FileTable } from './files';
import { Section, useAnswer } from './section';

const SECONDS = 10;
const FILES_SECONDS = 30; // each look walks a folder

interface IProps {
  services: IServices;
  id: string;
  visible: boolean;
}

function Text(props: { title: string; text?: string; closed?: boolean }): JSX.Element | null {
  return props.text ? (
    <details open={!props.closed}>
      <summary>{props.title}</summary>
      <pre tabIndex={0}>{props.text}</pre>
    </details>
  ) : null;
}

/** Rows with an empty value are left out. */
function Facts({ title, rows }: { title: string; rows: [string, unknown][] }): JSX.Element | null {
  const known = rows.filter(([, value]) => String(value ?? '') !== '');
  return known.length ? (
    <details open>
      <summary>{title}</summary>
      <dl className="gpulab-facts">
        {known.map(([name, value]) => (
          <Fragment key={name}>
            <dt className="gpulab-muted">{name}</dt>
            <dd>{typeof value === 'string' ? value : JSON.stringify(value)}</dd>
          </Fragment>
        ))}
      </dl>
    </details>
  ) : null;
}

function Files({ services, job, visible }: Omit<IProps, 'id'> & { job: IJob }): JSX.Element {
  const { answer, problem } = useAnswer<{ files: IWrittenFile[]; cut: boolean }>(
    `jobs/${job.id}/files`,
    visible,
    job.state === 'running' ? FILES_SECONDS : 0,
    job.state
  );
  const table = (place: IWrittenFile['place'], caption: string) => (
    <FileTable
      app={services.app}
      job={job.id}
      caption={caption}
      files={answer?.files.filter(file => file.place === place) ?? []}
    />
  );
  const none = isOver(job)
    ? trans.__('No file in its working folder was last changed while it ran.')
    : trans.__('None yet.');
  return (
    <details open>
      <summary>{trans.__('Files')}</summary>
      <Problem text={problem} />
      {table(
        'work',
        trans.__('Changed in its working folder while it ran, by it or by anything else')
      )}
      {table('job', trans.__("In the job's own folder"))}
      <p className="gpulab-muted">
        {answer?.cut
          ? trans.__('The folder is too large to list in full, so there may be more.')
          : answer?.files.length === 0 && none}
      </p>
    </details>
  );
}

function Detail({ services, id, visible }: IProps): JSX.Element {
  useStore(services.store, visible);
  const job = services.store.get(id);
  const { answer, problem } = useAnswer<IDetail>(
    `jobs/${id}`,
    visible,
    job?.state === 'running' ? SECONDS : 0,
    job?.state
  );
  return (
    <>
      <Problem text={problem} />
      {job?.kind && job.kind !== 'allocation' && (
        <Files services={services} job={job} visible={visible} />
      )}
      <Facts
        title={trans.__('About')}
        rows={[
          [trans.__('Notebook'), job?.origin?.notebook],
          [trans.__('Template'), answer?.template],
          [trans.__('Submitted'), answer?.created && Time.format(new Date(answer.created * 1000))],
          [trans.__('Working folder'), answer?.cwd],
          [trans.__('Own folder'), answer?.folder]
        ]}
      />
      <Facts title={trans.__('Fields')} rows={Object.entries(answer?.fields ?? {})} />
      <Text title={trans.__('Code')} text={answer?.source} />
      <Text title={trans.__('Command')} text={answer?.argv?.join(' ')} />
      <Text title={trans.__("The scheduler's log")} text={answer?.log} />
      <Text title={trans.__('Batch script')} text={answer?.script} closed />
    </>
  );
}

export function detailView(services: IServices, id: string): MainAreaWidget {
  const { rendermime } = services;
  const content = new Panel();
  content.addClass('gpulab-detail');
  // No notebook vouches for the output here, so its HTML is cleaned and its scripts do not run.
  content.addWidget(
    new JobCard(services, { id, rendermime, output: true, trusted: false, detached: true })
  );
  content.addWidget(
    new Section('', visible => <Detail services={services} id={id} visible={visible} />)
  );
  const widget = new MainAreaWidget({ content });
  titleByJob(services, widget, id);
  widget.title.icon = gpuIcon;
  return widget;
}
