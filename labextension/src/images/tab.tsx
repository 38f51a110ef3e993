// The list of container images, with the jobs that add and build them.

import { addIcon, buildIcon, deleteIcon } from '@jupyterlab/ui-components';
import React, { useState } from 'react';

import { confirm, IAction } from '../actions';
import { IJob, request } from '../api';
import { CommandIDs } from '../commands';
import { Actions, Problem, State, Table, useStore } from '../components';
import { dateText } from '../runs/cells';
import { ask, IField } from '../runs/dialogs';
import { IServices } from '../services';
import { useAnswer } from '../sidebar/section';
import { trans } from '../translation';
import { formatSize } from '../views';

const SECONDS = 10;
const MOST_JOBS = 8;
const JOB_PREFIX = 'image '; // JOB_NAME in jobs/submission/images.py

interface IImage {
  name: string;
  owner: 'personal' | 'site';
  path: string;
  bytes: number;
  modified: number;
}

async function submit(
  services: IServices,
  form: { title: string; accept: string; remark: string },
  fields: { source: IField; options?: IField }
): Promise<string | undefined> {
  const name = { label: trans.__('Name'), value: '' };
  const { source, options } = fields;
  const job = await ask({ ...form, fields: [name, source, ...(options ? [options] : [])] }, () =>
    request<IJob & { remarks: string }>('images', 'POST', {
      name: name.value,
      source: source.value,
      options: options?.value ?? ''
    })
  );
  if (job) {
    services.store.watch(job.id);
  }
  return job?.remarks;
}

function add(services: IServices): Promise<string | undefined> {
  const form = {
    title: trans.__('Add an Image'),
    accept: trans.__('Add'),
    remark: trans.__("A file's path starts from the top of the file browser, or from /.")
  };
  const hint = trans.__('%1 or %2', 'docker://python:3.11', 'my.sif');
  return submit(services, form, { source: { label: trans.__('Source'), value: '', hint } });
}

function build(services: IServices): Promise<string | undefined> {
  const form = {
    title: trans.__('Build an Image'),
    accept: trans.__('Build'),
    remark: trans.__(
      'The path starts from the top of the file browser. ' +
        'An image of the same name is replaced once the build has succeeded.'
    )
  };
  return submit(services, form, {
    source: { label: trans.__('Dockerfile'), value: '', hint: 'project/Dockerfile' },
    options: { label: trans.__('Options'), value: '', hint: '--build-arg CUDA=12.4 -c 8 --time 2h' }
  });
}

async function remove({ name }: IImage): Promise<void> {
  const body = trans.__('%1 will be removed for good. Jobs that still need it will fail.', name);
  if (await confirm(trans.__('Remove the image?'), body, trans.__('Keep It'), trans.__('Remove'))) {
    await request(`images/${encodeURIComponent(name)}`, 'DELETE');
  }
}

function ImageRow({ image, onEdit }: { image: IImage; onEdit: () => void }): JSX.Element {
  const isOwn = image.owner === 'personal';
  const run = () => remove(image).finally(onEdit);
  return (
    <tr>
      <th scope="row">{image.name}</th>
      <td>{isOwn ? trans.__('You') : trans.__('Site')}</td>
      <td>{formatSize(image.bytes)}</td>
      <td>{dateText(image.modified)}</td>
      <td className="gpulab-image-path">{image.path}</td>
      <td>
        {isOwn && <Actions actions={[{ label: trans.__('Remove'), icon: deleteIcon, run }]} />}
      </td>
    </tr>
  );
}

function JobRow({ services, job }: { services: IServices; job: IJob }): JSX.Element {
  const open = () => void services.app.commands.execute(CommandIDs.showJobs, { job: job.id });
  return (
    <tr>
      <th scope="row">{job.name.slice(JOB_PREFIX.length)}</th>
      <td>
        <State job={job} />
      </td>
      <td>{job.created && dateText(job.created)}</td>
      <td className="gpulab-image-path">
        <button className="gpulab-link" title={job.id} onClick={open}>
          {trans.__('Show the log')}
        </button>
      </td>
    </tr>
  );
}

export function ImagesTab(props: { services: IServices; visible: boolean }): JSX.Element {
  const { services, visible } = props;
  const [edits, setEdits] = useState(0);
  useStore(services.store, visible);
  const revision = `${edits} ${services.store.revision}`; // a job that ends brings its image
  const { answer, problem } = useAnswer<{ images: IImage[] }>('images', visible, SECONDS, revision);
  const jobs = services.store.jobs
    .filter(job => job.kind === 'command' && job.name.startsWith(JOB_PREFIX))
    .slice(0, MOST_JOBS);
  const actions: IAction[] = [
    { label: trans.__('Add…'), icon: addIcon, run: () => add(services) },
    { label: trans.__('Build…'), icon: buildIcon, run: () => build(services) }
  ];
  const image = trans.__('Image');
  return (
    <>
      <div>
        <Actions actions={actions} />
      </div>
      <Problem text={problem} />
      {answer && (
        <p className="gpulab-muted">
          {answer.images.length
            ? trans.__('To run a cell in one, start it with %1.', '%%submit --image NAME')
            : trans.__('No images yet. Add one from a file or a registry, or build a Dockerfile.')}
        </p>
      )}
      {!!answer?.images.length && (
        <Table
          label={trans.__('Images')}
          headers={[image, trans.__('Owner'), trans.__('Size'), trans.__('Made'), trans.__('Path')]}
        >
          {answer.images.map(each => (
            <ImageRow key={each.path} image={each} onEdit={() => setEdits(count => count + 1)} />
          ))}
        </Table>
      )}
      {jobs.length > 0 && (
        <Table
          label={trans.__('Recent builds')}
          headers={[trans.__('Recent builds'), trans.__('State'), trans.__('Submitted')]}
        >
          {jobs.map(job => (
            <JobRow key={job.id} services={services} job={job} />
          ))}
        </Table>
      )}
    </>
  );
}
