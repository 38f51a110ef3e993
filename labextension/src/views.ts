// The drawing that the extension shares with the `%gpus` widget.

export {
  chart,
  createView,
  formatDuration,
  formatSize
} from '../../jupyter_gpu_lab/views/static/views.js';
export type { Series } from '../../jupyter_gpu_lab/views/static/views.js';
