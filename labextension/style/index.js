import '../../jupyter_gpu_lab/views/static/views.css';
import './base.css';
import './card.css';
import './curves.css';
import './runs.css';
import './sidebar.css';
import './templates.css';
import './toolbar.css';
