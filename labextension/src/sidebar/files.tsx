// The files that a job wrote, to open or download.

import { JupyterFrontEnd } from '@jupyterlab/application';
import { PathExt, Time, URLExt } from '@jupyterlab/coreutils';
import { downloadIcon } from '@jupyterlab/ui-components';
import React from 'react';

import { IWrittenFile, routeUrl } from '../api';
import { trans } from '../translation';
import { formatSize } from '../views';

const LARGEST_OPENED = 50 * 2 ** 20; // Lab reads all of a file that it opens
const OTHER_TEXT = ['', '.log', '.out', '.err', '.jsonl', '.html']; // beside Lab's own types

function urlOf(job: string, { place, name }: IWrittenFile, download: boolean): string {
  const query = new URLSearchParams({ download: String(Number(download)) });
  // A link can send no header, so the token goes in its address, as in Lab's own downloads.
  const token = /\b_xsrf=([^;]*)/.exec(document.cookie);
  if (token) {
    query.set('_xsrf', token[1]);
  }
  return routeUrl(`jobs/${job}/files/${place}/${URLExt.encodeParts(name)}?${query}`);
}

/** It opens in Lab if that reaches it, and otherwise in the browser. Weights and the like do not. */
function Name(props: { app: JupyterFrontEnd; job: string; file: IWrittenFile }): JSX.Element {
  const { app, job, file } = props;
  const { name, path } = file;
  const isKnown = app.docRegistry.getFileTypesForPath(name).length > 0;
  if (file.size > LARGEST_OPENED || !(isKnown || OTHER_TEXT.includes(PathExt.extname(name)))) {
    return <>{name}</>;
  }
  const openInLab = (event: React.MouseEvent) => {
    event.preventDefault();
    void app.commands.execute('docmanager:open', { path });
  };
  return (
    <a
      className="gpulab-link"
      href={urlOf(job, file, false)}
      target="_blank"
      rel="noopener"
      onClick={path === null ? undefined : openInLab}
    >
      {name}
    </a>
  );
}

export function FileTable(props: {
  app: JupyterFrontEnd;
  job: string;
  caption: string;
  files: IWrittenFile[];
}): JSX.Element | null {
  const { app, job, caption, files } = props;
  return files.length ? (
    <table className="gpulab-table gpulab-files">
      <caption className="gpulab-muted">{caption}</caption>
      <tbody>
        {files.map(file => (
          <tr key={file.name}>
            <td>
              <Name app={app} job={job} file={file} />
            </td>
            <td className="gpulab-value">{formatSize(file.size)}</td>
            <td className="gpulab-muted">{Time.format(new Date(file.modified * 1000))}</td>
            <td>
              <a
                className="gpulab-download"
                href={urlOf(job, file, true)}
                download={PathExt.basename(file.name)}
                aria-label={trans.__('Download %1', file.name)}
                title={trans.__('Download')}
              >
                <downloadIcon.react tag="span" aria-hidden />
              </a>
            </td>
          </tr>
        ))}
      </tbody>
    </table>
  ) : null;
}
