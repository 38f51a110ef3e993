// The end of a job's output, drawn by Lab's own renderers under its own rules of trust.

import { IOutput } from '@jupyterlab/nbformat';
import { OutputAreaModel, SimplifiedOutputArea } from '@jupyterlab/outputarea';
import { IRenderMimeRegistry } from '@jupyterlab/rendermime';

import { trans } from '../translation';
import { trimmed } from './trim';

const NEAR_THE_END = 24; // pixels

export class JobOutputs extends SimplifiedOutputArea {
  /** Whether some of the output is not shown. */
  cut = false;

  private _displays: (string | undefined)[] = []; // the display id of each output
  private _clearNext = false;
  private _following = true;
  private _growth = new MutationObserver(() => this._follow());

  constructor(rendermime: IRenderMimeRegistry, trusted: boolean) {
    super({ model: new OutputAreaModel({ trusted }), rendermime });
    this.addClass('gpulab-outputs');
    const node = this.node;
    node.tabIndex = 0;
    node.setAttribute('role', 'region');
    node.setAttribute('aria-label', trans.__("The job's output"));
    let top = 0;
    node.addEventListener('scroll', () => {
      const atEnd = node.scrollHeight - node.scrollTop - node.clientHeight < NEAR_THE_END;
      this._following = atEnd || (this._following && node.scrollTop >= top);
      top = node.scrollTop;
    });
    node.addEventListener('load', () => this._follow(), true); // a figure has taken its size
    this._growth.observe(node, { childList: true, subtree: true, characterData: true });
  }

  dispose(): void {
    this._growth.disconnect();
    const model = this.model;
    super.dispose();
    model.dispose();
  }

  clear(): void {
    this.model.clear();
    this._displays = [];
    this._clearNext = this.cut = false;
  }

  append(outputs: IOutput[]): void {
    for (const { transient, ...output } of outputs) {
      const display = (transient as { display_id?: string } | undefined)?.display_id;
      if (output.output_type === 'clear_output') {
        this._clearNext = true;
        if (!output.wait) {
          this.clear();
        }
      } else if (output.output_type === 'update_display_data') {
        this._update({ ...output, output_type: 'display_data' }, display);
      } else {
        this._add(output as IOutput, display);
      }
    }
    if (outputs.length) {
      this._trim();
    }
  }

  private _add(output: IOutput, display: string | undefined): void {
    if (this._clearNext) {
      this.clear();
    }
    this.model.add(output);
    this._displays[this.model.length - 1] = display;
  }

  private _update(output: IOutput, display: string | undefined): void {
    if (!this._displays.includes(display)) {
      this._add(output, display); // a progress bar outlives the text that pushed it out
      return;
    }
    this._displays.forEach((each, n) => {
      if (each && each === display) {
        this.model.set(n, output);
      }
    });
  }

  private _trim(): void {
    const all = this._displays.map((display, n) => ({
      display,
      output: this.model.get(n).toJSON()
    }));
    const kept = trimmed(all);
    if (!kept) {
      return;
    }
    const clearNext = this._clearNext;
    this.clear();
    for (const { output, display } of kept) {
      this._add(output, display);
    }
    this._clearNext = clearNext;
    this.cut = true;
  }

  private _follow(): void {
    if (this._following) {
      this.node.scrollTop = this.node.scrollHeight;
    }
  }
}
