# Test scores as printed in Tables 4 to 7 of arXiv:2609.33901, by zoo and accuracy threshold.
# The paper quotes most of its baselines from other papers, each with a protocol of its own.
agnews-transformer at 0:
  MLP: 0.879 ± 0.006
  StatNN: 0.841 ± 0.002
  XGBoost: 0.859 ± 0.001
  LightGBM: 0.835 ± 0.001
  Random Forest: 0.774 ± 0.003
  Transformer-NFN: 0.910 ± 0.001
  Transformer-NFN large: 0.913 ± 0.001
  Transformer-NFN Quasi: 0.914 ± 0.001
  ProbeGen: 0.885 ± 0.001
  HiddenProbe: 0.916 ± 0.002
agnews-transformer at 0.2:
  MLP: 0.875 ± 0.001
  StatNN: 0.839 ± 0.003
  XGBoost: 0.852 ± 0.002
  LightGBM: 0.845 ± 0.001
  Random Forest: 0.801 ± 0.001
  Transformer-NFN: 0.908 ± 0.001
  Transformer-NFN large: 0.910 ± 0.002
  Transformer-NFN Quasi: 0.913 ± 0.002
  ProbeGen: 0.883 ± 0.002
  HiddenProbe: 0.918 ± 0.002
agnews-transformer at 0.4:
  MLP: 0.841 ± 0.012
  StatNN: 0.812 ± 0.003
  XGBoost: 0.872 ± 0.002
  LightGBM: 0.837 ± 0.001
  Random Forest: 0.797 ± 0.001
  Transformer-NFN: 0.897 ± 0.001
  Transformer-NFN large: 0.898 ± 0.002
  Transformer-NFN Quasi: 0.901 ± 0.001
  ProbeGen: 0.860 ± 0.002
  HiddenProbe: 0.906 ± 0.002
agnews-transformer at 0.6:
  MLP: 0.842 ± 0.001
  StatNN: 0.813 ± 0.001
  XGBoost: 0.874 ± 0.001
  LightGBM: 0.835 ± 0.001
  Random Forest: 0.798 ± 0.002
  Transformer-NFN: 0.896 ± 0.001
  Transformer-NFN large: 0.898 ± 0.001
  Transformer-NFN Quasi: 0.903 ± 0.002
  ProbeGen: 0.857 ± 0.001
  HiddenProbe: 0.904 ± 0.002
agnews-transformer at 0.8:
  MLP: 0.862 ± 0.006
  StatNN: 0.812 ± 0.001
  XGBoost: 0.872 ± 0.001
  LightGBM: 0.820 ± 0.001
  Random Forest: 0.773 ± 0.001
  Transformer-NFN: 0.890 ± 0.001
  Transformer-NFN large: 0.893 ± 0.002
  Transformer-NFN Quasi: 0.896 ± 0.001
  ProbeGen: 0.854 ± 0.001
  HiddenProbe: 0.901 ± 0.002
cifar10-gs:
  MLP: 0.880 ± 0.000
  StatNN: 0.914 ± 0.000
  SNE: 0.927 ± 0.000
  NFN-NP: 0.922 ± 0.001
  NFN-HNP: 0.934 ± 0.001
  NFT: 0.926 ± 0.001
  ScaleGMN: 0.941 ± 0.006
  ScaleGMN-B: 0.941 ± 0.000
  NG-GNN: 0.930 ± 0.001
  NG-T: 0.935 ± 0.000
  DNG-Encoder: 0.936 ± 0.000
  Neural Graphs (64 probes): 0.938 ± 0.001
  Neural Graphs (128 probes): 0.938 ± 0.000
  Vanilla Probing (64 probes): 0.933 ± 0.001
  Vanilla Probing (128 probes): 0.936 ± 0.001
  ProbeGen: 0.957 ± 0.001
  HiddenProbe: 0.965 ± 0.000
cifar10-inr:
  DWS: 0.3445 ± 0.004
  NFN: 0.3341 ± 0.001
  ScaleGMN: 0.3882 ± 0.001
  NG-GNN: 0.3604 ± 0.004
  Monomial-NFN: 0.3423 ± 0.003
  Monomial-NFN Quasi: 0.3532 ± 0.005
  MAGEP-NFN: 0.3718 ± 0.003
  ProbeGen: 0.573 ± 0.007
  HiddenProbe: 0.580 ± 0.002
cifar10-inr-aug:
  DWS: 0.4127 ± 0.001
  NFN: 0.4660 ± 0.001
  ScaleGMN: 0.5695 ± 0.005
  NG-GNN: 0.4570 ± 0.002
  NFT: 0.6340 ± 0.000
  ProbeGen: 0.563 ± 0.003
  HiddenProbe: 0.606 ± 0.002
cifar10-wp:
  StatNN: 0.719 ± 0.010
  NG-GNN: 0.804 ± 0.009
  NG-T: 0.817 ± 0.007
  DNG-Encoder: 0.8743 ± 0.0021
  Neural Graphs (64 probes): 0.888 ± 0.009
  Neural Graphs (128 probes): 0.885 ± 0.005
  Vanilla Probing (64 probes): 0.885 ± 0.008
  Vanilla Probing (128 probes): 0.889 ± 0.008
  ProbeGen: 0.932 ± 0.006
  HiddenProbe: 0.940 ± 0.006
fmnist-cnn:
  MLP: 0.874 ± 0.001
  StatNN: 0.915 ± 0.000
  SNE: 0.928 ± 0.001
  NFN-NP: 0.922 ± 0.001
  NFN-HNP: 0.935 ± 0.000
  ProbeGen: 0.945 ± 0.004
  HiddenProbe: 0.957 ± 0.002
fmnist-inr:
  StatNN: 0.418 ± 0.002
  DWS: 0.671 ± 0.003
  NFN: 0.689 ± 0.006
  ScaleGMN: 0.808 ± 0.001
  NG-GNN: 0.680 ± 0.002
  NG-T: 0.727 ± 0.006
  Neural Graphs (128 probes): 0.745 ± 0.008
  ProbeGen: 0.877 ± 0.003
  HiddenProbe: 0.886 ± 0.005
mnist-cnn:
  MLP: 0.878 ± 0.001
  StatNN: 0.926 ± 0.000
  SNE: 0.941 ± 0.000
  NFN-NP: 0.937 ± 0.000
  NFN-HNP: 0.942 ± 0.001
  ProbeGen: 0.955 ± 0.000
  HiddenProbe: 0.966 ± 0.004
mnist-inr:
  StatNN: 0.398 ± 0.001
  DWS: 0.857 ± 0.006
  NFN: 0.791 ± 0.008
  ScaleGMN: 0.966 ± 0.002
  NG-GNN: 0.914 ± 0.006
  NG-T: 0.924 ± 0.003
  Neural Graphs (128 probes): 0.976 ± 0.001
  ProbeGen: 0.984 ± 0.001
  HiddenProbe: 0.986 ± 0.0006
mnist-transformer at 0:
  MLP: 0.866 ± 0.002
  StatNN: 0.881 ± 0.001
  XGBoost: 0.860 ± 0.002
  LightGBM: 0.858 ± 0.002
  Random Forest: 0.772 ± 0.002
  Transformer-NFN: 0.905 ± 0.002
  Transformer-NFN large: 0.907 ± 0.001
  Transformer-NFN Quasi: 0.911 ± 0.001
  ProbeGen: 0.898 ± 0.001
  HiddenProbe: 0.920 ± 0.003
mnist-transformer at 0.2:
  MLP: 0.873 ± 0.001
  StatNN: 0.872 ± 0.001
  XGBoost: 0.839 ± 0.004
  LightGBM: 0.835 ± 0.001
  Random Forest: 0.758 ± 0.004
  Transformer-NFN: 0.899 ± 0.001
  Transformer-NFN large: 0.904 ± 0.002
  Transformer-NFN Quasi: 0.905 ± 0.001
  ProbeGen: 0.885 ± 0.001
  HiddenProbe: 0.910 ± 0.002
mnist-transformer at 0.4:
  MLP: 0.874 ± 0.003
  StatNN: 0.868 ± 0.001
  XGBoost: 0.869 ± 0.003
  LightGBM: 0.847 ± 0.001
  Random Forest: 0.769 ± 0.001
  Transformer-NFN: 0.895 ± 0.001
  Transformer-NFN large: 0.897 ± 0.002
  Transformer-NFN Quasi: 0.898 ± 0.002
  ProbeGen: 0.873 ± 0.001
  HiddenProbe: 0.904 ± 0.001
mnist-transformer at 0.6:
  MLP: 0.874 ± 0.006
  StatNN: 0.860 ± 0.001
  XGBoost: 0.846 ± 0.001
  LightGBM: 0.822 ± 0.001
  Random Forest: 0.752 ± 0.001
  Transformer-NFN: 0.895 ± 0.002
  Transformer-NFN large: 0.897 ± 0.002
  Transformer-NFN Quasi: 0.897 ± 0.001
  ProbeGen: 0.872 ± 0.001
  HiddenProbe: 0.900 ± 0.002
mnist-transformer at 0.8:
  MLP: 0.873 ± 0.007
  StatNN: 0.856 ± 0.001
  XGBoost: 0.884 ± 0.001
  LightGBM: 0.830 ± 0.001
  Random Forest: 0.759 ± 0.001
  Transformer-NFN: 0.888 ± 0.002
  Transformer-NFN large: 0.890 ± 0.001
  Transformer-NFN Quasi: 0.892 ± 0.001
  ProbeGen: 0.863 ± 0.001
  HiddenProbe: 0.898 ± 0.002
svhn-cnn:
  MLP: 0.809 ± 0.003
  StatNN: 0.843 ± 0.000
  SNE: 0.858 ± 0.003
  NFN-NP: 0.856 ± 0.001
  NFN-HNP: 0.931 ± 0.005
  NFT: 0.858 ± 0.000
  NG-GNN: 0.863 ± 0.002
  NG-T: 0.872 ± 0.001
  DNG-Encoder: 0.867 ± 0.002
  ProbeGen: 0.873 ± 0.005
  HiddenProbe: 0.957 ± 0.003
