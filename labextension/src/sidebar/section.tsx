// A section of the sidebar, which asks the server only while it can be seen.

import { ReactWidget } from '@jupyterlab/ui-components';
import { Poll } from '@lumino/polling';
import React, { useEffect, useRef, useState } from 'react';

import { request } from '../api';
import { trans } from '../translation';
import { createView } from '../views';
import { messageOf } from '../wording';

export class Section extends ReactWidget {
  /** `draw` is told whether the section is in sight. Its state is kept while it is not. */
  constructor(
    label: string,
    private _draw: (visible: boolean) => JSX.Element
  ) {
    super();
    this.title.label = label;
    this.addClass('gpulab-section');
  }

  protected render(): JSX.Element {
    return this._draw(this.isVisible);
  }

  protected onAfterShow(): void {
    this.update();
  }

  protected onAfterHide(): void {
    this.update();
  }
}

/**
 * The answer from a route, asked for again every `seconds` (never, if 0) and when `revision`
 * changes. Nothing is asked unless `active`, nor while the page is hidden.
 */
export function useAnswer<T>(
  path: string,
  active: boolean,
  seconds: number,
  revision: unknown = 0
): { answer?: T; problem?: string } {
  const [state, setState] = useState<{ answer?: T; problem?: string }>({});
  useEffect(() => {
    if (!active) {
      return;
    }
    const poll: Poll = new Poll({
      name: `gpulab:${path}`,
      frequency: { interval: (seconds || 5) * 1000, backoff: false },
      standby: () => document.hidden,
      factory: async () => {
        const next = await request<T>(path).then(
          answer => ({ answer }),
          error => ({ problem: messageOf(error) })
        );
        if (!poll.isDisposed) {
          setState(next);
          if (!seconds && 'answer' in next) {
            void poll.stop();
          }
        }
      }
    });
    return () => poll.dispose();
  }, [path, active, seconds, revision]);
  return state;
}

/** The view of GPUs, or of the cluster, that `%gpus` shows. */
export function SharedView({ data }: { data?: object }): JSX.Element {
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<ReturnType<typeof createView>>();
  useEffect(() => {
    if (data && host.current) {
      view.current ??= createView(host.current, text => trans.__(text));
      view.current.update(data);
    }
  }, [data]);
  return <div ref={host} hidden={!data} />;
}
